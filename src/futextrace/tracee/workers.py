"""How futextrace starts its worker processes, so that any futextrace knows them from a job's."""

import sys

WORKER_MARK = "-Xfutextrace"  # Python ignores -X options that it does not know
WORKER_PYTHON = (sys.executable, WORKER_MARK, "-I")
