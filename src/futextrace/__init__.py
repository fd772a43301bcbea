"""futextrace tells you why a job hangs. The public Python API is `futextrace.api`."""

__version__ = "0.1.0"
