"""The worker threads that stand between a source and the app, so that keys never wait."""

import threading
from collections.abc import Callable

from msgspec import Struct
from textual.message import Message

from futextrace.model.errors import FutextraceError
from futextrace.model.snapshot import Snapshot
from futextrace.tui.source import Notice, Source, Update


class Sought(Struct, frozen=True):
    at: float
    snapshot: Snapshot
    onward: bool = False  # it is of the moment after `at` that first shows the stall


class Finished(Struct, frozen=True):
    """No more updates will come."""

    error: Exception | None = None


News = Update | Sought | Finished

FIRST_STRIDE = 1.0  # seconds: about one sample


class Delivery(Message):
    def __init__(self, news: News) -> None:
        super().__init__()
        self.news = news


class Feed:
    """The threads are daemons: quitting does not wait for a long read."""

    def __init__(self, source: Source, post: Callable[[Delivery], object]) -> None:
        self._source = source
        self._post = post
        self._changed = threading.Condition()
        self._wanted: tuple[float, Snapshot | None] | None = None
        self._save = False
        self._working = False
        self._closed = False

    def start(self) -> None:
        for work in (self._follow, self._serve):
            threading.Thread(target=work, name=work.__name__, daemon=True).start()

    def seek(self, at: float, stall: Snapshot | None = None) -> None:
        """Replaces a request that has not been begun. With `stall`, go on until that shows."""
        with self._changed:
            self._wanted = at, stall
            self._changed.notify_all()

    def save(self) -> None:
        with self._changed:
            self._save = True
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _follow(self) -> None:
        try:
            for update in self._source.updates():
                self._post(Delivery(update))
                with self._changed:
                    # Reading the rest of a trace can wait; a person who seeks cannot.
                    self._changed.wait_for(lambda: self._source.live or not self._working)
                    if self._closed:
                        return
        except Exception as error:
            self._post(Delivery(Finished(error)))
        else:
            self._post(Delivery(Finished()))

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._working = False
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._closed or self._save or self._wanted is not None
                )
                if self._closed:
                    return
                wanted, save = self._wanted, self._save
                self._wanted, self._save, self._working = None, False, True
            try:
                if wanted and (sought := self._find(*wanted)):
                    self._post(Delivery(sought))
                if save:
                    self._post(Delivery(Notice(self._source.save())))
            except FutextraceError as error:
                self._post(Delivery(Notice(str(error))))
            except Exception as error:
                self._post(Delivery(Finished(error)))

    def _find(self, at: float, stall: Snapshot | None) -> Sought | None:
        """A stall shows only once it has been watched for a while. None if overtaken."""
        if stall is None:
            return Sought(at, self._source.seek(at))
        ahead = 0.0
        while at + ahead < stall.at:
            if self._closed or self._wanted:
                return None
            snapshot = self._source.seek(at + ahead)
            if _shows(snapshot, stall):
                return Sought(at, snapshot, onward=True)
            ahead = 2 * ahead or FIRST_STRIDE  # each look costs a whole diagnosis
        return Sought(at, stall, onward=True)


def _shows(snapshot: Snapshot, stall: Snapshot) -> bool:
    """Whether it leads with a finding that blames one of the same threads."""
    if not snapshot.findings or snapshot.verdict not in (stall.verdict, "hung", "stalled"):
        return False
    return not set(snapshot.findings[0].culprits).isdisjoint(stall.findings[0].culprits)
