"""Which part of its source each word of an answer draws on, by the decoder's attention."""

from collections.abc import Sequence

import numpy as np

from speechlm.decoder.backends import Floats
from speechlm.decoder.context import Context
from speechlm.decoder.vocabulary import Token

_DEPTH = 0.72  # of the layer that is read, as a share of all. Of the starter's 30, those from 21 to 23 align best
_SHARPNESS = 4


def attended(
    context: Context, row: int, tokens: list[Token], source: slice, places: Sequence[float], words: Sequence[int]
) -> dict[int, float]:
    """The latest place that each word looks at.

    `places` has a value for each token of `source`, and `words` the word of each of the last few `tokens`.
    """
    layer = int(_DEPTH * context.attention_layers)
    focus = _focus(context.attention(row, tokens[:-1], len(words), layer)[..., source])
    found: dict[int, float] = {}
    for word, position in zip(words, focus, strict=True):
        found[word] = max(found.get(word, 0.0), places[position])
    return found


def _focus(weights: Floats) -> list[int]:
    """`weights` is (heads, outputs, source). Few heads align, and they are those that settle on one position."""
    trust = weights.max(2).mean(1) ** _SHARPNESS
    return np.tensordot(trust, weights, 1).argmax(1).tolist()
