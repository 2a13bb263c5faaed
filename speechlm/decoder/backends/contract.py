"""The one decoder step. Everything that chooses tokens is written once, above it.

Embeddings and logits are NumPy arrays on the host. Search then never wakes torch's threads, which would spin on
the cores that the CPU backend needs, and it draws the same random numbers on every device.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from speechlm.decoder.vocabulary import Ids, Kind

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Feed:
    """New positions for one row of the cache."""

    embeddings: Floats  # (new, width)
    outputs: int = 1  # logits are wanted at this many of the last positions


@dataclass(frozen=True)
class Output:
    logits: Floats  # (outputs, the tokens of the head)
    attention: Floats | None = None  # (heads, outputs, the row's length)


class Cache(Protocol):
    """What a backend remembers of each row. The caller owns it, so one backend serves many callers."""

    lengths: list[int]

    def select(self, rows: Sequence[int | None], shared: Sequence[int] | None = None) -> None:
        """Row i becomes a copy of `rows[i]`, or empty for None. It may already hold the first `shared[i]` positions."""

    def cut(self, row: int, length: int) -> None:
        """Forget a row's positions from `length` on."""


class Backend(Protocol):
    attention_layers: int  # 0 where the architecture has no attention

    def embed(self, ids: Ids) -> Floats: ...

    def cache(self, rows: int, positions: int) -> Cache:
        """Room is set aside for `positions` a row, and grows if they are passed."""

    def step(
        self, feeds: dict[int, Feed], cache: Any, kind: Kind, attention_layer: int | None = None
    ) -> dict[int, Output]:
        """Append to the rows named in `feeds`, leaving the others as they are."""
