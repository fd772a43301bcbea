"""Prints the clock before an exec, the time that the probes give it, and the clock after."""

import subprocess
import time

from futextrace.model.events import Executed
from futextrace.record.ebpf.probes import Probes

probes = Probes(uprobes=False)
shell = subprocess.Popen(["sh", "-c", "read line; exec true"], stdin=subprocess.PIPE)
probes.follow(shell.pid)
before = time.monotonic()
shell.communicate(b"go\n")
after = time.monotonic()
(executed,) = (e for e in probes.drain() if isinstance(e, Executed) and e.name == "true")
print("times", before, executed.t, after)
