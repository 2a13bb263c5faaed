"""Logits for whole token sequences, computing only what the cache has not seen."""

from collections.abc import Sequence

import numpy as np

from speechlm.decoder.backends import Backend, Feed, Floats
from speechlm.decoder.vocabulary import Kind, Token


def common_length(a: list[Token], b: list[Token]) -> int:
    count = min(len(a), len(b))
    if a[:count] == b[:count]:
        return count
    return next(i for i in range(count) if a[i] != b[i])


class Context:
    """Rows of a cache, with the tokens that each holds. A rejected draft or a second try needs no bookkeeping."""

    def __init__(self, backend: Backend, rows: int, positions: int) -> None:
        self._backend, self.attention_layers = backend, backend.attention_layers
        self._cache = backend.cache(rows, positions)
        self._held: list[list[Token]] = [[] for _ in range(rows)]

    def __len__(self) -> int:
        return len(self._held)

    def logits(self, sequences: dict[int, tuple[list[Token], int]], kind: Kind) -> dict[int, Floats]:
        """For each row, given its tokens and a count: the logits after each of that many last tokens."""
        feeds = {row: self._feed(row, tokens, outputs) for row, (tokens, outputs) in sequences.items()}
        return {row: output.logits for row, output in self._backend.step(feeds, self._cache, kind).items()}

    def attention(self, row: int, tokens: list[Token], outputs: int, layer: int) -> Floats:
        """(heads, outputs, tokens): where one layer looks from each of that many last tokens."""
        # The logits are not wanted, and the units have the smaller head.
        weights = self._backend.step({row: self._feed(row, tokens, outputs)}, self._cache, "units", layer)[
            row
        ].attention
        assert weights is not None
        return weights

    def select(self, rows: Sequence[int]) -> None:
        """Row i becomes a copy of `rows[i]`."""
        held = [*self._held, *[[]] * len(rows)]
        self._cache.select(rows, [common_length(held[new], held[old]) for new, old in enumerate(rows)])
        self._held = [held[old] for old in rows]

    def _feed(self, row: int, tokens: list[Token], outputs: int) -> Feed:
        kept = min(common_length(self._held[row], tokens), len(tokens) - outputs)
        self._cache.cut(row, kept)
        self._held[row] = tokens
        return Feed(self._embed(tokens[kept:]), outputs)

    def _embed(self, tokens: list[Token]) -> Floats:
        groups = [token if isinstance(token, tuple) else (token,) for token in tokens]
        embeddings = self._backend.embed(np.array([index for group in groups for index in group]))
        if len(embeddings) == len(tokens):
            return embeddings
        return np.add.reduceat(embeddings, np.cumsum([0, *map(len, groups[:-1])]))
