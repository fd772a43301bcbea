"""`futextrace why --nodes`: one look at every node, and one report."""

import argparse
import os

from futextrace.cli import arguments as shared
from futextrace.cli.output import exit_status, print_report, say
from futextrace.cli.status_line import StatusLine
from futextrace.monitor.cluster import node_sets, survey
from futextrace.monitor.why_loop import window_for
from futextrace.record.selectors import check

_TO_REACH = 20.0  # seconds, beyond the window, for a login and a first reading of the libraries


def run(arguments: argparse.Namespace) -> int:
    check(arguments.job)
    nodes = node_sets.nodes_of(arguments.nodes, arguments.job)
    prefix = node_sets.prefix_of(arguments.via, arguments.job)
    if arguments.output:
        survey.check_output(arguments.output, nodes, force=arguments.force)
    timeout = arguments.timeout or window_for(arguments.window, arguments.hang_after) + _TO_REACH
    words = _words_for_nodes(arguments, timeout)
    status = StatusLine(wanted=True)

    def tell(done: int) -> None:
        status.show_text(lambda: f"looked at {done:,} of {len(nodes):,} nodes")

    try:
        found = survey.survey(nodes, prefix, words, timeout, tell)
    finally:
        status.clear()
    saved, problems = None, list[str]()
    if arguments.output:
        saved, problems = survey.save(found.traces, arguments.output, force=arguments.force)
    for problem in problems:
        say(problem)
    print_report(found.snapshot, arguments, saved=saved)
    return exit_status(found.snapshot) or int(bool(problems) or not found.traces)


def _words_for_nodes(arguments: argparse.Namespace, timeout: float) -> list[str]:
    values = [
        *(("job", selector) for selector in arguments.job),
        *(("code", place) for place in shared.code_of(arguments)),
        ("progress", arguments.progress and os.path.abspath(arguments.progress)),
        ("window", arguments.window and f"{arguments.window:f}"),
        ("hang-after", arguments.hang_after and f"{arguments.hang_after:f}"),
        ("timeout", f"{timeout:f}"),
    ]
    switches = {"--no-stop": arguments.no_stop, "--save-source": arguments.save_source}
    return [
        *(f"--{name}={value}" for name, value in values if value),
        *filter(switches.get, switches),
    ]
