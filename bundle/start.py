"""libexec/futextrace: what the bundle's launcher has its Python run."""

import os
import sys

from futextrace.cli.main import main

# `why --nodes` runs the same command on the other nodes.
sys.argv[0] = os.path.join(sys.prefix, "bin", "futextrace")
sys.exit(main())
