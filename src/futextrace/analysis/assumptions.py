"""Every reason for which a way out of a wait may be set aside, and how good a reason it is."""

from enum import Enum, IntEnum


class Grade(IntEnum):
    READ = 0
    INFERRED = 1
    GUESSED = 2


class Assumption(Enum):
    """The names are part of the JSON. `render/explain/assumptions.py` words them."""

    OWNER_RECORDED = "owner-recorded", Grade.READ

    OWNER_INFERRED = "owner-inferred", Grade.INFERRED
    OWNER_GONE = "owner-gone", Grade.INFERRED
    MAIN_THREAD_DECIDES = "main-thread-decides", Grade.INFERRED
    ALL_IN_SIGHT = "all-in-sight", Grade.INFERRED
    READ_APART = "read-apart", Grade.INFERRED
    OUT_OF_REACH = "out-of-reach", Grade.INFERRED
    NO_SIGN_ON_STACK = "no-sign-on-stack", Grade.INFERRED
    HISTORY = "history", Grade.INFERRED
    LIBRARY_THREAD = "library-thread", Grade.INFERRED
    IDLE_WORKER = "idle-worker", Grade.INFERRED
    TASK_PLACED = "task-placed", Grade.INFERRED
    NO_NEW_WORKER = "no-new-worker", Grade.INFERRED
    NOT_THE_HOLDER = "not-the-holder", Grade.INFERRED
    DISTANT_TIMEOUT = "distant-timeout", Grade.INFERRED
    RETRIED = "retried", Grade.INFERRED
    ENDLESS_SLEEP = "endless-sleep", Grade.INFERRED
    NATIVE_ALARM = "alarm-is-no-timeout", Grade.INFERRED
    STAYS_STOPPED = "stays-stopped", Grade.INFERRED
    PACKETS_LOST = "packets-lost", Grade.INFERRED
    EVENT_MISSED = "event-missed", Grade.INFERRED
    MESSAGE_DROPPED = "message-dropped", Grade.INFERRED
    REQUEST_UNSENT = "request-unsent", Grade.INFERRED
    DESCRIPTOR_LEAKED = "descriptor-leaked", Grade.INFERRED
    CALLS_MATCHED = "calls-matched", Grade.INFERRED
    RESTARTS_FAIL = "restarts-fail", Grade.INFERRED
    HANDLER_STAYS = "handler-stays", Grade.INFERRED
    DEVICE_STUCK = "device-stuck", Grade.INFERRED
    DUMPED_STUCK = "dumped-stuck", Grade.INFERRED
    NOT_CANCELLED = "not-cancelled", Grade.INFERRED

    SLEEP_LEADS_NOWHERE = "sleep-leads-nowhere", Grade.GUESSED
    TIMEOUT_CHANGES_NOTHING = "timeout-changes-nothing", Grade.GUESSED
    NEVER_FINISHES = "never-finishes", Grade.GUESSED
    BYSTANDER = "bystander", Grade.GUESSED
    NOBODY_CONNECTS = "nobody-connects", Grade.GUESSED
    NO_ANSWER = "no-answer", Grade.GUESSED
    NO_OTHER_WORKER = "no-other-worker", Grade.GUESSED
    NO_SIGNAL = "no-signal", Grade.GUESSED
    NO_ALARM = "no-alarm", Grade.GUESSED
    NOT_PARKED = "not-parked", Grade.GUESSED
    NOT_MERELY_SLOW = "not-merely-slow", Grade.GUESSED
    STAYS_FROZEN = "stays-frozen", Grade.GUESSED
    NO_SUCCESSOR = "no-successor", Grade.GUESSED
    NO_OTHER_HOLDER = "no-other-holder", Grade.GUESSED
    ONE_LOOK = "one-look", Grade.GUESSED
    ONE_DUMP = "one-dump", Grade.GUESSED
    OVERDUE = "overdue", Grade.GUESSED
    PROGRESS_STOPPED = "progress-stopped", Grade.GUESSED

    def __init__(self, label: str, grade: Grade) -> None:
        self.label = label
        self.grade = grade
