"""Progress reports. The library never prints: it calls whatever the caller is listening with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` out of `total` of a stage. A stage of unknown length has no total."""

    stage: str
    done: float = 0
    total: float | None = None


Listener = Callable[[Progress], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def current_listener() -> Listener:
    """The listener of this context, for handing to another thread."""
    return _listener.get() or (lambda _: None)


def report(stage: str, done: float = 0, total: float | None = None) -> None:
    current_listener()(Progress(stage, done, total))


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the reports made inside the block to `listener`; None keeps the present one."""
    token = _listener.set(listener or _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)
