"""What to record, and what to do about a hang."""

from dataclasses import dataclass, field

from msgspec import Struct

from futextrace.record.session import Options


@dataclass(frozen=True)
class RecordingOptions:
    """The job is named by exactly one of `selectors`, `everything` and `command`."""

    selectors: tuple[str, ...] = ()  # as for -p
    everything: bool = False
    command: tuple[str, ...] = ()
    session: Options = field(default_factory=Options)
    output: str | None = None  # {host} and {pid} are expanded
    force: bool = False
    keep: float | None = None
    max_size: int | None = None


class StopOptions(Struct, frozen=True):
    duration: float | None = None
    until_hang: bool = False
    kill: bool = False  # needs until_hang
    on_hang: str | None = None  # a shell command
