"""`python -m futextrace`."""

from futextrace.cli.main import main

raise SystemExit(main())
