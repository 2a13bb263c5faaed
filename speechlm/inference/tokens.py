"""Which tokens of another model's text make up each of its words."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from speechlm.inference.words import split_words


def word_slices(tokens: Sequence[int], decode: Callable[[Sequence[int]], str], language: str) -> list[slice]:
    """One for each word of the decoded text, and none empty: a token that holds several words is in each."""
    counts = [len(split_words(decode(tokens[:end]), language)) for end in range(1, len(tokens) + 1)]
    if not counts:
        return []
    starts = np.searchsorted(np.maximum.accumulate(counts), np.arange(counts[-1]), side="right").tolist()
    return [slice(start, max(end, start + 1)) for start, end in pairwise([*starts, len(tokens)])]
