"""Which examples make up each step. It depends on the seed and the step alone, so resuming needs no state."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from speechlm.data.token_sets import TokenSet
from speechlm.tasks import ROLES, Tag

Label = TypeVar("Label")

PLAIN_TEXT = "TEXT"  # the task of going on with ordinary text, which keeps the backbone from forgetting it


@dataclass(frozen=True, eq=False)
class Pool(Generic[Label]):
    label: Label
    members: NDArray[np.int64]
    weight: float = 1.0


def task_pools(
    tokens: TokenSet,
    weights: Mapping[str, float],
    temperature: float,
    *,
    both_ways: bool,
    spliced: Collection[str] | None = None,
    imitated: NDArray[np.bool_] | None = None,
) -> list[Pool[Tag]]:
    """A pool for each task, language pair and folder that the fields allow, of the sides that start examples.

    A task keeps its weight however many pools it has. They share it by their sizes to the power 1 / temperature.
    With `spliced`, the sides to be heard are those that have only text, in one of these languages. With `imitated`,
    only those sides' units are ever written.
    """
    language, names = tokens.labels("language")
    text, units, heard = tokens.has("text"), tokens.has("units"), tokens.audible()
    if imitated is not None:
        units = units & imitated
    if spliced is not None:
        heard = text & ~heard & np.isin(language, [number for number, name in enumerate(names) if name in spliced])
    other, origins = np.arange(len(tokens)) ^ 1, tokens.origins()
    needs = {"transcript": text, "translation": text[other]}
    pools = []
    for chain, weight in weights.items():
        tasks = tuple(chain.split())
        crosses = Tag(tasks).translates
        usable = (language >= 0) & (heard if Tag(tasks).hears and chain != PLAIN_TEXT else text)
        for task in tasks if chain != PLAIN_TEXT else ():
            usable = usable & needs.get(ROLES[task], units[other] if crosses else units)
        if crosses:
            usable = usable & (language != language[other]) & (both_ways | (other % 2 == 1))
        keys = (origins * len(names) + language) * len(names) + (language[other] if crosses else 0)
        groups = {key: np.flatnonzero(usable & (keys == key)) for key in np.unique(keys[usable]) if weight}
        total = sum(len(members) ** (1 / temperature) for members in groups.values())
        for key, members in groups.items():
            source, target = divmod(key % len(names) ** 2, len(names))
            tag = Tag(tasks, names[source], names[target] if crosses else None)
            pools.append(Pool(tag, members, weight * len(members) ** (1 / temperature) / total))
    return pools


@dataclass(frozen=True)
class Draw(Generic[Label]):
    label: Label
    member: int
    seed: tuple[int, ...]  # for whatever is random in making the example


class Mixture(Generic[Label]):
    """Each pool is gone through in a new order every time, at a pace set by its weight."""

    def __init__(self, pools: Sequence[Pool[Label]], seed: int) -> None:
        self.pools, self._seed = pools, seed

    def draws(self, first: int, count: int) -> list[Draw[Label]]:
        """That stretch of the endless sequence of examples, grouped by pool."""
        draws = []
        for number, (start, end) in enumerate(zip(self._taken(first), self._taken(first + count), strict=True)):
            pool = self.pools[number]
            for place in range(start, end):
                turn, index = divmod(place, len(pool.members))
                member = pool.members[_order(self._seed, number, turn, len(pool.members))[index]]
                draws.append(Draw(pool.label, int(member), (self._seed, number, place)))
        return draws

    def sample(self, each: int) -> list[Draw[Label]]:
        """The same few members of every pool, for validation."""
        return [
            Draw(pool.label, int(member), (self._seed, number, int(member)))
            for number, pool in enumerate(self.pools)
            for member in pool.members[:: max(1, len(pool.members) // each)][:each]
        ]

    def _taken(self, count: int) -> Iterator[int]:
        """How many of the first `count` examples come from each pool. None of these ever falls as `count` grows."""
        rest = np.cumsum([pool.weight for pool in self.pools][::-1])[::-1]
        for pool, weight in zip(self.pools, rest, strict=True):
            yield (taken := int(count * (pool.weight / weight) + 0.5))
            count -= taken


@lru_cache(maxsize=4096)
def _order(seed: int, pool: int, turn: int, size: int) -> "_Shuffle":
    return _Shuffle(size, np.random.default_rng([seed, pool, turn]).integers(1 << 61, size=4).tolist())


class _Shuffle:
    """A permutation that takes no memory: a Feistel network, applied again until its result is in range."""

    def __init__(self, size: int, keys: list[int]) -> None:
        self._size, self._keys, self._bits = size, keys, (size.bit_length() + 1) // 2

    def __getitem__(self, index: int) -> int:
        while True:
            left, right = divmod(index, 1 << self._bits)
            for key in self._keys:
                left, right = right, left ^ ((right ^ key) * 0x9E3779B97F4A7C15 % (1 << 64)) >> (64 - self._bits)
            if (index := left << self._bits | right) < self._size:
                return index
