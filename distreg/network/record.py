"""Following a rank's exchanges as they happen."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class Exchange(NamedTuple):
    """One exchange, as one rank took part in it."""

    name: str
    bytes_sent: int  # this rank's own part
    bytes_broadcast: int  # what the root told every rank: a question, or the outcome
    masked: bool
    fewest_rows: int | None  # behind any sum that it shows; None if it shows none


Listener = Callable[[Exchange], object]

_listeners: ContextVar[tuple[Listener, ...]] = ContextVar("listeners", default=())


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


@contextmanager
def recording() -> Iterator[list[Exchange]]:
    """Give a list that gathers this rank's exchanges until the block ends."""
    exchanges: list[Exchange] = []
    with listening(exchanges.append):
        yield exchanges


def note(exchange: Exchange) -> None:
    for listener in _listeners.get():
        listener(exchange)
