"""One thread owns the engine. Each request sees it through a seat, and pieces that wait together share a batch."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from speechlm.errors import OutputError
from speechlm.inference.batching import batch_size
from speechlm.inference.engine import Engine, Limits, Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Segment
from speechlm.serve.errors import client_left
from speechlm.serve.metrics import Metrics
from speechlm.storage.files import PathLike
from speechlm.tasks import Tag

T = TypeVar("T")

_SHARE = 4  # pieces of one request in a batch, while there are other requests
_LONGEST_WAIT, _WAIT_SHARE = 0.05, 0.2  # for a batch to fill: seconds, and as a share of the time of the last one


@dataclass(eq=False)
class _Order:
    """What a seat is waiting for. Orders of one `kind` can be done together."""

    seat: "Seat"
    kind: object
    work: Callable[[list[Any]], list[Any]]
    items: list[Any]
    most: int = 1  # items in a batch
    results: list[Any] = field(default_factory=list)
    done: Future[list[Any]] = field(default_factory=Future)

    @property
    def left(self) -> list[Any]:
        return self.items[len(self.results) :]


class Batcher:
    def __init__(self, engine: Engine, size: int, metrics: Metrics) -> None:
        self.engine, self.size, self.metrics = engine, size, metrics
        self.seats: set[Seat] = set()
        self.facts: dict[str, Any] = {}  # of the engine, that it had to load a part to tell
        self.turn_seconds = 0.0
        self._orders: list[_Order] = []
        self._company = 0  # orders that there were during the last turn
        self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=copy_context().run, args=[self._work], name="engine", daemon=True)
        self._thread.start()
        metrics.in_flight.set_function(lambda: len(self.seats))
        metrics.waiting.set_function(lambda: sum(len(order.left) for order in list(self._orders)))

    def seat(self) -> "Seat":
        self.seats.add(seat := Seat(self))
        return seat

    def submit(self, order: _Order) -> list[Any]:
        with self._changed:
            order.seat.check()
            self._orders.append(order)
            self._changed.notify()
        return order.done.result()

    def drop(self, seat: "Seat") -> None:
        with self._changed:
            seat.gone = True
            for order in [order for order in self._orders if order.seat is seat]:
                self.metrics.dropped.inc(len(order.left))
                self._orders.remove(order)
                order.done.set_exception(client_left())

    def close(self) -> None:
        for seat in list(self.seats):
            self.drop(seat)
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while not self._closed:
            self._turn()

    def _turn(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._orders or self._closed)
            # Clients that were answered together come back within moments of each other. One alone never waits.
            patience = min(_LONGEST_WAIT, _WAIT_SHARE * self.turn_seconds)
            self._changed.wait_for(lambda: len(self._orders) >= self._company, patience)
            if not self._orders:
                return
            batch = self._take()
        start = time.perf_counter()
        outcomes = self._outcomes(batch)
        self.turn_seconds = time.perf_counter() - start
        self.metrics.busy.inc(self.turn_seconds)
        with self._changed:
            self._company = len(self._orders) + len(batch)
            for order, outcome in zip(batch, outcomes, strict=True):
                if isinstance(outcome, Exception) or order.seat.gone:
                    order.done.set_exception(outcome if isinstance(outcome, Exception) else client_left())
                    continue
                order.results += outcome
                if order.left:
                    self._orders.append(order)  # behind those that came meanwhile
                else:
                    order.done.set_result(order.results)

    def _take(self) -> dict[_Order, list[Any]]:
        """Items of the oldest order and of those like it, dealt out evenly."""
        alike = [order for order in self._orders if order.kind == self._orders[0].kind]
        share = _SHARE if len(self.seats) > 1 else self.size
        offered = [(rank, order, item) for order in alike for rank, item in enumerate(order.left[:share])]
        batch: dict[_Order, list[Any]] = {}
        for _, order, item in sorted(offered, key=lambda offer: offer[0])[: alike[0].most]:
            batch.setdefault(order, []).append(item)
        self._orders = [order for order in self._orders if order not in batch]
        return batch

    def _outcomes(self, batch: dict[_Order, list[Any]]) -> list[list[Any] | Exception]:
        try:
            results = iter(next(iter(batch)).work([item for items in batch.values() for item in items]))
            return [[next(results) for _ in items] for items in batch.values()]
        except Exception as error:
            if len(batch) == 1:
                return [error]
        # One request's piece must not fail the others, nor its error reach them.
        return [self._outcomes({order: items})[0] for order, items in batch.items()]


class Seat:
    """The engine as one request sees it. Whatever may load or use weights waits for the engine's thread."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher, self._engine = batcher, batcher.engine
        self.gone = False

    def leave(self) -> None:
        """Drop its queued pieces, and fail its further calls."""
        self._batcher.drop(self)

    def check(self) -> None:
        if self.gone:
            raise client_left()

    def call(self, work: Callable[[Engine], T]) -> T:
        """Have the real engine to oneself for a turn."""
        result: T = self._batcher.submit(_Order(self, object(), lambda _: [work(self._engine)], [None]))[0]
        return result

    def answer(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        options = replace(options, batch_size=self._batcher.size)

        def work(batch: list[Piece]) -> list[Segment]:
            self._batcher.metrics.batches.observe(len(batch))
            return self._engine.answer(tag, batch, options)

        first = pieces[0]
        kind = (tag, options, first.transcript is None, first.partial, first.attend)
        return self._batcher.submit(_Order(self, kind, work, list(pieces), batch_size(options)))

    @property
    def tags(self) -> Sequence[Tag]:
        return self._engine.tags

    @property
    def voice_seconds(self) -> float:
        return float(self._fact("voice_seconds"))

    @property
    def sample_rate(self) -> int:
        return int(self._fact("sample_rate"))

    def chain(self, tag: Tag, options: Options) -> Tag:
        return self._engine.chain(tag, options)

    def limits(self, tag: Tag) -> Limits:
        return self._engine.limits(tag)

    def attends(self, tag: Tag, options: Options) -> bool:
        return self.call(lambda engine: engine.attends(tag, options))

    def describe(self) -> dict[str, Any]:
        return self._engine.describe()

    def save(self, folder: PathLike, *, compact: bool = False) -> None:
        raise OutputError("a request cannot save the model")

    def _fact(self, name: str) -> Any:
        facts = self._batcher.facts
        if name not in facts:
            facts[name] = self.call(lambda engine: getattr(engine, name))
        return facts[name]
