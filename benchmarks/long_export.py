"""The Perfetto export's peak memory, on generated traces: python benchmarks/long_export.py

Fails if a trace five times as long takes a tenth more.
"""

import sys
import tempfile
from pathlib import Path

from core_speed import peak_megabytes
from ui_speed import write_long_trace

MINUTES = (3, 15)
ALLOWED = 1.1


def main():
    peaks = []
    with tempfile.TemporaryDirectory() as folder:
        for minutes in MINUTES:
            trace, output = Path(folder, f"{minutes}.ftx"), Path(folder, f"{minutes}.pftrace")
            write_long_trace(trace, 60 * minutes)
            export = ("export", "--format", "perfetto", "-o", output, trace)
            peaks.append(peak_megabytes((sys.executable, "-m", "futextrace", *export)))
            written = output.stat().st_size / 1e6
            print(f"{minutes} minutes: {peaks[-1]:.0f} MB at most, to write {written:.0f} MB (n=1)")
    print(f"{peaks[1] / peaks[0]:.2f} times the memory   target {ALLOWED}")
    return peaks[1] > ALLOWED * peaks[0]


if __name__ == "__main__":
    sys.exit(main())
