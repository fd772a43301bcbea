"""Records the demos, and makes the README's picture and report, and the tutorial's reports.

Run: ./dev isolated python docs/make_examples.py
"""

import argparse
import asyncio
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from docs.screenshot import screenshot  # noqa: E402
from futextrace.cli.replay_source import ReplaySource  # noqa: E402
from tests.support.cli import FUTEXTRACE  # noqa: E402
from tests.tui.driving import using  # noqa: E402

HOST = "node1"
SCREEN = (100, 26)
TUTORIAL = ("locks", "pipe", "killed")


def demo(name, trace):
    """Its report, as the live job gives it: a trace has no source lines."""
    named = ["unshare", "--uts", "sh", "-c", f'hostname {HOST} && exec "$@"', "sh"]
    command = [*named, *FUTEXTRACE, "demo", name, "--backend", "ebpf", "-o", trace.name]
    result = subprocess.run(
        command, cwd=trace.parent, stdout=subprocess.PIPE, text=True, check=True
    )
    return re.sub(r"(?m)^Saved .*\n", "", result.stdout).rstrip()


def with_report(page, marker, report):
    before, opening, rest = page.partition(f"<!-- {marker} -->")
    _, closing, after = rest.partition(f"<!-- /{marker} -->")
    if not closing:
        sys.exit(f"The page needs <!-- {marker} --> and <!-- /{marker} -->.")
    return f"{before}{opening}\n```text\n{report}\n```\n{closing}{after}"


async def picture(trace):
    os.environ.pop("NO_COLOR", None)
    async with using(ReplaySource([str(trace)]), SCREEN) as user:
        await user.until(lambda: user.app.timeline)
        await user.settle()
        return screenshot(user.app)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readme", type=Path, default=ROOT / "README.md")
    parser.add_argument("--tutorial", type=Path, default=ROOT / "docs/tutorial.md")
    parser.add_argument("--picture", type=Path, default=ROOT / "docs/images/replay.svg")
    arguments = parser.parse_args()
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run it under ./dev isolated")

    with tempfile.TemporaryDirectory() as folder:
        reports = {name: demo(name, Path(folder, f"{name}.ftx")) for name in ("gil", *TUTORIAL)}
        svg = asyncio.run(picture(Path(folder, "gil.ftx")))
    for private in (f"{ROOT}/", f"{sys.base_prefix}/", folder, f" {socket.gethostname()} "):
        if private != f" {HOST} " and private in "".join(reports.values()) + svg:
            sys.exit(f"The examples would show {private!r}, which belongs to this machine.")

    arguments.picture.parent.mkdir(exist_ok=True)
    arguments.picture.write_text(svg, encoding="utf-8")
    pages = [(arguments.readme, "report", "gil"), *((arguments.tutorial, n, n) for n in TUTORIAL)]
    for path, marker, name in pages:
        page = with_report(path.read_text(encoding="utf-8"), marker, reports[name])
        path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
