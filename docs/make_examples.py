"""Records the demo, and makes the README's picture and report from that trace.

Run: ./dev isolated python docs/make_examples.py
"""

import argparse
import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from docs.screenshot import screenshot  # noqa: E402
from futextrace.cli.replay_source import ReplaySource  # noqa: E402
from tests.support.cli import FUTEXTRACE, futextrace  # noqa: E402
from tests.tui.driving import using  # noqa: E402

HOST = "node1"
SCREEN = (100, 26)
OPENING, CLOSING = "<!-- report -->", "<!-- /report -->"


def record(trace):
    named = ["unshare", "--uts", "sh", "-c", f'hostname {HOST} && exec "$@"', "sh"]
    demo = [*FUTEXTRACE, "demo", "--backend", "ebpf", "-o", trace.name]
    subprocess.run([*named, *demo], cwd=trace.parent, stdout=subprocess.DEVNULL, check=True)


async def picture(trace):
    os.environ.pop("NO_COLOR", None)
    async with using(ReplaySource([str(trace)]), SCREEN) as user:
        await user.until(lambda: user.app.timeline)
        await user.settle()
        return screenshot(user.app)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--readme", type=Path, default=ROOT / "README.md")
    parser.add_argument("--picture", type=Path, default=ROOT / "docs/images/replay.svg")
    arguments = parser.parse_args()
    if not os.environ.get("FUTEXTRACE_ISOLATED"):
        parser.error("run it under ./dev isolated")
    before, _, rest = arguments.readme.read_text(encoding="utf-8").partition(OPENING)
    _, closing, after = rest.partition(CLOSING)
    if not closing:
        parser.error(f"{arguments.readme} needs {OPENING} and {CLOSING}")

    with tempfile.TemporaryDirectory() as folder:
        record(trace := Path(folder, "demo.ftx"))
        result = futextrace("report", trace.name, cwd=folder)
        if result.returncode != 3:
            sys.exit(f"The demo was not reported as hung:\n{result.stdout}{result.stderr}")
        svg = asyncio.run(picture(trace))
    for private in (f"{ROOT}/", f"{sys.base_prefix}/", folder, f" {socket.gethostname()} "):
        if private != f" {HOST} " and private in result.stdout + svg:
            sys.exit(f"The examples would show {private!r}, which belongs to this machine.")

    arguments.picture.parent.mkdir(exist_ok=True)
    arguments.picture.write_text(svg, encoding="utf-8")
    report = f"{OPENING}\n```text\n{result.stdout}```\n{CLOSING}"
    arguments.readme.write_text(before + report + after, encoding="utf-8")


if __name__ == "__main__":
    main()
