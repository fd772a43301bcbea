"""How far long work has got, for whoever is listening."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[str, int, int], None]  # what is being done, how many are done, and of how many

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def announce(what: str, done: int = 0, total: int = 0) -> None:
    if listener := _listener.get():
        listener(what, done, total)


def counted(items: Collection[T], what: str, fewest: int = 2) -> Iterator[T]:
    """The items, each announced in turn unless they are too few to be worth it."""
    for done, item in enumerate(items):
        if len(items) >= fewest:
            announce(what, done, len(items))
        yield item
