"""The check that nothing which is scored was also trained on."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from speechlm.data.manifest import Row
from speechlm.errors import InputError
from speechlm.text.normalize import plain

_TOUCHING = 0.001  # seconds; a start plus a duration can pass the next start by a rounding error

_RUN = 8  # words in a row that two texts hardly share by chance

_real_path = lru_cache(maxsize=1024)(os.path.realpath)


def refuse_overlap(train: Iterable[Row], held_out: Iterable[Row]) -> None:
    """Raise if a held-out row shares sound with a training row, or its translation pair with a text-only one.

    A sentence that other speakers read in training is allowed, as it is in the official splits of most corpora.
    """
    _real_path.cache_clear()
    places: list[str] = []
    spans: dict[str, list[tuple[float, float, int]]] = defaultdict(list)
    pairs: dict[frozenset[str], list[int]] = defaultdict(list)
    for index, row in enumerate(held_out):
        places.append(row.where)
        for file, start, end in _sounds(row):
            spans[file].append((start, end, index))
        if pair := _pair(row):
            pairs[pair].append(index)

    shared: dict[int, str] = {}
    for row in train:
        for file, start, end in _sounds(row):
            for other_start, other_end, index in spans.get(file, ()):
                if min(end, other_end) - max(start, other_start) > _TOUCHING:
                    shared.setdefault(index, f"shares sound with {row.where}")
        if pairs and not row.audio and not row.target_audio:
            for index in pairs.get(_pair(row), ()):
                shared.setdefault(index, f"is the same translation pair as {row.where}")
    if shared:
        first = min(shared)
        raise InputError(
            f"the training data overlaps {len(shared)} of {len(places)} held-out rows: {places[first]} {shared[first]}"
        )


def sharing_text(held_out: Iterable[Row]) -> Callable[[Row], bool]:
    """A test of whether a row has a text of `held_out`, or a long run of words from one.

    Runs count since a corpus that was read from books cuts them in other places than their sentences.
    """
    known = {piece for row in held_out for piece in _pieces(row)}
    return lambda row: bool(known) and not known.isdisjoint(_pieces(row))


def _pieces(row: Row) -> Iterator[tuple[str, ...]]:
    for words in (tuple(plain(text).split()) for text in (row.text, row.target_text) if text):
        yield from (words[start : start + _RUN] for start in range(max(bool(words), len(words) - _RUN + 1)))


def _sounds(row: Row) -> Iterator[tuple[str, float, float]]:
    if row.audio:
        yield _real_path(str(row.audio)), row.start or 0, row.end or math.inf
    if row.target_audio:
        yield _real_path(str(row.target_audio)), 0, math.inf


def _pair(row: Row) -> frozenset[str]:
    """The same in either direction, and empty unless both sides have words."""
    sides = frozenset((plain(row.text), plain(row.target_text)) if row.text and row.target_text else ())
    return frozenset() if "" in sides else sides
