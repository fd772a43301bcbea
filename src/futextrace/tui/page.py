"""What the pages share. A page turns a snapshot into sheets and knows nothing of widgets."""

from typing import ClassVar

from msgspec import Struct
from rich.text import Text

from futextrace.model.snapshot import Snapshot, ThreadView
from futextrace.model.timeline import Timeline
from futextrace.tui.sheet import Sheet
from futextrace.tui.thread_detail import thread_detail

Key = tuple[str, str, str]  # the key, what it does, and the action of the app


class PageContext(Struct, frozen=True):
    snapshot: Snapshot  # of the moment that is shown
    latest: Snapshot  # the source's own diagnosis
    timeline: Timeline | None
    at: float
    query: str  # in lower case
    height: int  # the lines that the page has
    cramped: bool  # the details have only a few of them

    def matches(self, *texts: object) -> bool:
        """Whether every word of the query is somewhere in the texts."""
        haystack = " ".join(str(text) for text in texts if text is not None).lower()
        return all(word in haystack for word in self.query.split())

    def matches_thread(self, thread: ThreadView) -> bool:
        if not self.query:
            return True
        return self.matches(
            thread.id,
            thread.name,
            thread.process_name,
            None if thread.rank is None else f"rank:{thread.rank}",
            "idle" if thread.idle else thread.motion,
            *((thread.wait.kind, thread.wait.label) if thread.wait else ()),
            *(f"{frame.function} {frame.file or frame.module or ''}" for frame in thread.stack),
        )

    def nothing(self, what: str) -> Text:
        """The line for an empty list."""
        if self.query:
            return Text(f"No {what} match the filter. Esc clears it.", "dim")
        return Text(f"No {what} were seen.", "dim")


class Page:
    title: ClassVar[str]

    filters: ClassVar[bool] = False
    # Where the detail pane goes: "beside" shows it only if the terminal is wide.
    detail_place: ClassVar[str | None] = None

    def __init__(self) -> None:
        self.selected: str | None = None

    @property
    def keys(self) -> tuple[Key, ...]:
        """Its entries in the footer, the most useful first."""
        return ()

    def sheet(self, context: PageContext, width: int) -> Sheet:
        raise NotImplementedError

    def thread(self) -> str | None:
        """The id of the thread that the selected item stands for."""
        return self.selected

    def detail(self, context: PageContext, width: int) -> Sheet:
        thread = context.snapshot.threads.get(self.thread() or "")
        return (
            thread_detail(context.snapshot, thread, width, fold=context.cramped)
            if thread
            else Sheet()
        )

    def option(self, name: str) -> str | None:
        """Change how the page is shown, if it has this option, and perhaps say what changed."""
        return None
