"""`futextrace replay`: the terminal UI on traces."""

from __future__ import annotations

import argparse

from futextrace.cli import arguments as shared


def add_parser(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = subparsers.add_parser(
        "replay",
        help="explore traces in the terminal, with a time cursor",
        description="Explore traces in the terminal. Several are merged into one job.",
    )
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="traces, dumps, logs or folders of one job"
    )
    shared.add_code(parser)
    add_theme(parser)


def add_theme(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--theme", choices=("dark", "light"), help="default: dark, unless COLORFGBG says otherwise"
    )


def run(arguments: argparse.Namespace) -> int:
    from futextrace.cli.replay_source import ReplaySource
    from futextrace.tui.terminal import require_terminal, show

    require_terminal("Use `futextrace report` for the diagnosis as text or JSON.")
    show(ReplaySource(arguments.files, shared.code_of(arguments)), arguments.theme)
    return 0
