"""A sentence for each assumption, so that a reader can see what would make a finding wrong."""

from collections.abc import Mapping, Sequence
from typing import Literal

from futextrace.analysis.actors import Thread
from futextrace.analysis.assumptions import Assumption as A
from futextrace.model.snapshot import AssumptionView
from futextrace.model.units import duration
from futextrace.render.explain.wording import sentence, several

_GRADES: tuple[Literal["read", "inferred", "guessed"], ...] = ("read", "inferred", "guessed")

# {who} is the threads that were ruled out, or else those whose waits it is about.
_TEXTS = {
    A.OWNER_RECORDED: "Memory or the kernel records whom {who} must wait for.",
    A.OWNER_INFERRED: "Stacks show whom {who} must wait for.",
    A.OWNER_GONE: "Nobody will stand in for what has gone.",
    A.MAIN_THREAD_DECIDES: "A process does not end before its main thread does.",
    A.ALL_IN_SIGHT: "Only the processes that were read can wake {who}.",
    A.READ_APART: "Waits that different recorders read were there at the same time.",
    A.OUT_OF_REACH: "The code of {who} cannot reach what is awaited.",
    A.HISTORY: "Other threads have always ended the wait, so {who} will not.",
    A.NO_SIGN_ON_STACK: "A thread whose stack shows no sign of what is awaited has no part in it "
    "({who}).",
    A.LIBRARY_THREAD: "No library's own thread will end the wait ({who}).",
    A.IDLE_WORKER: "A worker that waits for work has no task in hand ({who}).",
    A.TASK_PLACED: "The awaited task will not be cancelled, or run again elsewhere.",
    A.NO_NEW_WORKER: "No worker will be added to the cluster, whose threads are all taken.",
    A.NOT_THE_HOLDER: "A thread that only ticks or listens does not hold the lock ({who}).",
    A.DISTANT_TIMEOUT: "The timeout of {who}, five minutes or more, is not meant to expire.",
    A.RETRIED: "{who} will go on retrying the same wait.",
    A.ENDLESS_SLEEP: "No signal will wake {who} from a sleep with no timeout.",
    A.NATIVE_ALARM: "The handler for SIGALRM is not there to end the wait of {who}.",
    A.STAYS_STOPPED: "Nobody is about to continue {who}.",
    A.PACKETS_LOST: "What was resent three times or more will not get through.",
    A.EVENT_MISSED: "Nothing will make the receiver look at this socket again.",
    A.MESSAGE_DROPPED: "The message that was read was the one awaited.",
    A.REQUEST_UNSENT: "The peer sends nothing until it is asked.",
    A.DESCRIPTOR_LEAKED: "The process that inherited the pipe will not write to it or end soon.",
    A.CALLS_MATCHED: "The ranks' calls and counters show whom each one needs.",
    A.RESTARTS_FAIL: "The next worker will end as the last ones did.",
    A.HANDLER_STAYS: "The handler of a fatal signal is not about to return or to end the process.",
    A.DEVICE_STUCK: "A kernel cannot finish on a failed device, or without its peers.",
    A.DUMPED_STUCK: "The job had stopped when the ranks wrote this: a running job has unfinished "
    "collectives too.",
    A.NOT_CANCELLED: "Nothing will cancel {who}.",
    A.SLEEP_LEADS_NOWHERE: "{who} will not end the wait on waking.",
    A.TIMEOUT_CHANGES_NOTHING: "{who} will only wait again after a timeout.",
    A.NEVER_FINISHES: "The computation of {who}, which cannot be measured, will not finish.",
    A.BYSTANDER: "{who} will not be the one to end the wait.",
    A.NOBODY_CONNECTS: "No new client will end the wait ({who}).",
    A.NO_ANSWER: "The other party will not answer.",
    A.NO_OTHER_WORKER: "No worker that is free, unseen or yet to start will run the task.",
    A.NO_SIGNAL: "No signal will come to wake {who}.",
    A.NO_ALARM: "The process catches SIGALRM, but no alarm will end the wait of {who}.",
    A.NOT_PARKED: "{who} is not meant to wait like this until it is interrupted.",
    A.NOT_MERELY_SLOW: "What keeps {who} waiting is not merely slow.",
    A.STAYS_FROZEN: "Nobody is about to thaw the cgroup of {who}.",
    A.NO_SUCCESSOR: "Nothing will take over from the task that raised.",
    A.NO_OTHER_HOLDER: "Nothing but the holders that were found will give one back.",
    A.ONE_LOOK: "Nothing that a core cannot show was about to end the wait of {who}.",
    A.ONE_DUMP: "The ranks were not just passing through when they wrote this, and the ranks that "
    "wrote nothing had no other reason.",
    A.OVERDUE: "No step is meant to take as long as --hang-after ({limit}).",
    A.PROGRESS_STOPPED: "The --progress file should change within --hang-after ({limit}).",
}


def views(found: Mapping[A, Sequence[Thread]], limit: float | None) -> tuple[AssumptionView, ...]:
    def view(assumption: A) -> AssumptionView:
        threads = list(dict.fromkeys(found[assumption]))
        who = several(threads) if threads else ""
        text = _TEXTS[assumption].format(who=who, limit=duration(limit or 0))
        return AssumptionView(assumption.label, _GRADES[assumption.grade], sentence(text))

    # Those that the user's own limit adds come last in the table, and say most.
    ordered = sorted(found, key=lambda each: (-each.grade, bool(found[each]), each.label))
    return tuple(map(view, ordered))
