"""`./dev corpus`: records scenarios again, each in namespaces of its own."""

import argparse
import compileall
import fnmatch
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from futextrace.api import open_job
from tests.corpus.judge import mistakes
from tests.corpus.rewrite import scrub
from tests.corpus.scenario import TRACES
from tests.corpus.table import SCENARIOS
from tests.corpus.take import Take
from tests.support.jobs import ROOT, Jobs


def record_here(scenario):
    assert os.environ.get("FUTEXTRACE_ISOLATED"), "scenarios need their own namespaces"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or the recorders would ignore it
    with tempfile.TemporaryDirectory(prefix="take-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        folder.chmod(0o755)
        take = Take(Jobs(folder))
        try:
            scenario.run(take)
            assert take.traces, "it left no trace"
            for old in TRACES.glob(f"{scenario.name}@*"):
                old.unlink()
            for number, trace in enumerate(take.traces, 1):
                part = f"@{number}" if len(take.traces) > 1 else ""
                scrub(trace, TRACES / f"{scenario.name}{part}.ftx", folder)
        finally:
            take.jobs.end_all()


def record(scenario):
    began = time.monotonic()
    command = [ROOT / "dev", "isolated", sys.executable, "-m", "tests.corpus", "--here"]
    result = subprocess.run(
        [*command, scenario.name], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    outcome = f"NOT RECORDED\n{result.stderr[-2000:]}" if result.returncode else "recorded"
    print(f"{scenario.name} ({time.monotonic() - began:.0f} s): {outcome}", flush=True)
    return result.returncode == 0


def judge(scenario):
    job = open_job(*scenario.traces)
    wrong = mistakes(job, scenario.answer)
    for limit, answer in scenario.hang_after.items():
        wrong += [f"--hang-after {limit}: {line}" for line in mistakes(job, answer, limit)]
    if wrong:
        print(scenario.name, *wrong, sep="\n    ")
    return not wrong


def main():
    parser = argparse.ArgumentParser(prog="./dev corpus", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="as in 'python-*'")
    parser.add_argument("--missing", action="store_true", help="only those with no trace")
    parser.add_argument("--jobs", type=int, default=4, help="how many at a time (default: 4)")
    parser.add_argument("--judge", action="store_true", help="record nothing; list wrong answers")
    parser.add_argument("--here", metavar="NAME", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return record_here(SCENARIOS[arguments.here])
    for pattern in arguments.patterns:
        if not fnmatch.filter(SCENARIOS, pattern):
            parser.error(f"no scenario matches {pattern!r}")
    chosen = [
        scenario
        for name, scenario in SCENARIOS.items()
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns or ["*"])
    ]
    if arguments.judge:
        done = [judge(each) for each in chosen if each.traces[0].exists()]
        print(f"{sum(done)} of {len(done)} are right")
    else:
        chosen = [s for s in chosen if s.run and not (arguments.missing and s.traces[0].exists())]
        for folder in ("src", "tests/corpus", "tests/support"):  # halves the cost of each
            compileall.compile_dir(ROOT / folder, quiet=1)
        with ThreadPoolExecutor(arguments.jobs) as pool:
            done = list(pool.map(record, (each for each in chosen if not each.alone)))
        done += [record(each) for each in chosen if each.alone]
        print(f"{sum(done)} of {len(done)} were recorded")
    return int(not all(done))


if __name__ == "__main__":
    sys.exit(main())
