"""Fuzz the trace reader, the analysis and the reports with atheris (`pip install atheris`).

    python -m tests.fuzz.run [TRACE.ftx ...] [-max_total_time=600 and other libFuzzer flags]

The traces are extra seeds. An input that fails is saved in .cache/fuzz/; keep it as a test
that passes it to `target.exercise`.
"""

import random
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["futextrace"]):
    from futextrace.render.exports import dot, folded, html, jsonl, perfetto  # noqa: F401
    from futextrace.trace.reader import open_trace
    from tests.fuzz.target import exercise, input_for

from tests.fuzz.mutation import mutate
from tests.support.jobs import CACHE, ROOT
from tests.support.snapshots import mutex_deadlock_events

_LARGEST_INPUT = 1 << 16


def main():
    flags = [word for word in sys.argv[1:] if word.startswith("-")]
    traces = [Path(word) for word in sys.argv[1:] if word not in flags]
    traces += (ROOT / "tests" / "trace").glob("*.ftx")
    seeds = [input_for(mutex_deadlock_events())]
    for trace in traces:
        seeds += [input_for(list(open_trace(trace).events())), trace.read_bytes()]
    seeds = [seed for seed in seeds if len(seed) <= _LARGEST_INPUT]
    corpus = CACHE / "fuzz" / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutator(data, limit, seed):
        choices = random.Random(seed)
        if choices.random() < 0.7:
            changed = mutate(data, choices, choices.choice(seeds))
            if changed != data and len(changed) <= limit:
                return changed
        return atheris.Mutate(data, limit)

    limits = ["-timeout=60", "-rss_limit_mb=1024", f"-max_len={_LARGEST_INPUT}"]
    arguments = [sys.argv[0], str(corpus), f"-artifact_prefix={corpus.parent}/", *limits, *flags]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fuzzed.ftx")
        atheris.Setup(arguments, lambda data: exercise(data, path), custom_mutator=mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
