"""A timeout by `alarm()` is invisible: all that shows is a handler for SIGALRM."""

import signal

from futextrace.analysis.detectors.suspicion import Suspicion
from futextrace.analysis.links.link import Link
from futextrace.analysis.wording import process_name
from futextrace.model.snapshot import Confidence

# glibc's locks and joins, and the GIL, are waited for again once a handler has run.
_INTERRUPTIBLE = ("py-", "mp-", "file-lock", "child", "semaphore")


def allow_for_alarms(suspicion: Suspicion) -> tuple[Confidence, list[str]]:
    """The confidence that is left, and the reason if it is less."""
    links = list(suspicion.links)
    if not suspicion.is_cycle:
        unended = suspicion.kind == "abandoned-wait"
        links = [link for link in links[:1] if unended and link.evidence == "elimination"]
    if any(link.wait.kind == "gil" for link in links):  # Python's handlers need it too
        links = []
    for link in filter(_may_be_interrupted, links):
        process = link.waiter.process
        # Raising from the handler is Python's usual timeout. C has other uses for it.
        if process.info.python or suspicion.confidence == "proven":
            reason = f"{process_name(process)} catches SIGALRM, so an alarm may yet end its wait."
            return "possible" if process.info.python else "likely", [reason]
    return suspicion.confidence, []


def _may_be_interrupted(link: Link) -> bool:
    info, wait = link.waiter.process.info, link.wait
    return (
        info.catches(signal.SIGALRM)
        and (link.waiter.is_main or not info.python)
        and (wait.kind.startswith(_INTERRUPTIBLE) or bool(wait.files))
        and wait.facts.get("reentered") != "signal handler"  # there the handler is the cause
    )
