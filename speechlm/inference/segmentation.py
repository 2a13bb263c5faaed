"""Cutting a recording at its pauses into pieces of a length that the model knows."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from speechlm.inference.activity import FRAME_SECONDS, Activity
from speechlm.inference.engine import Limits

_MARGIN = 0.2  # seconds kept on each side of speech
_LONGEST_PAUSE = 1.5  # inside a piece
_SHORT = 2.0  # a piece under this has too little context
_SEARCH = 12  # frames in which the quietest is offered as a cut, for speech that never pauses


class _Cut(NamedTuple):
    """The frames from `start` to `end` lie between two pieces."""

    start: int
    end: int
    cost: float


def segment(activity: Activity, seconds: float, limits: Limits) -> list[tuple[float, float]]:
    """The start and end of each piece, in seconds. Together they cover all the speech, and none overlap."""
    passages: list[list[tuple[int, int]]] = []
    for span in activity.spans():
        if not passages or (span[0] - passages[-1][-1][1]) * FRAME_SECONDS > _LONGEST_PAUSE:
            passages.append([])
        passages[-1].append(span)
    frames = [piece for passage in passages for piece in _cheapest(_cuts(passage, activity), limits)]
    pieces = [(start * FRAME_SECONDS, end * FRAME_SECONDS) for start, end in frames]
    borders = [0.0, *((before[1] + after[0]) / 2 for before, after in pairwise(pieces)), seconds]
    return [
        (round(max(start - _MARGIN, low), 3), round(min(end + _MARGIN, high), 3))
        for (start, end), (low, high) in zip(pieces, pairwise(borders), strict=False)
    ]


def _cuts(passage: list[tuple[int, int]], activity: Activity) -> list[_Cut]:
    """Every place to cut. A pause as long as one between sentences is better than none; a word is worst."""
    cuts = [_Cut(passage[0][0], passage[0][0], 0)]
    for (start, end), (following, _) in pairwise([*passage, (passage[-1][1], 0)]):
        loud = np.quantile(activity.level[start:end], 0.9) + 1e-9
        for first in range(start + _SEARCH // 2, end - _SEARCH // 2, _SEARCH):
            frame = first + int(activity.level[first : min(first + _SEARCH, end - 1)].argmin())
            cuts.append(_Cut(frame, frame, 1.5 + 10 * min(float(activity.level[frame] / loud), 0.3)))
        cuts.append(_Cut(end, following, 1.5 * math.exp(-(following - end) * FRAME_SECONDS / 0.2) - 0.03))
    return cuts


def _cheapest(cuts: list[_Cut], limits: Limits) -> list[tuple[int, int]]:
    slack = max(limits.longest_seconds - limits.segment_seconds, FRAME_SECONDS)
    best = [(0.0, 0)]  # for each cut: the cost up to it, and the cut before
    for last in range(1, len(cuts)):
        choices: list[tuple[float, int]] = []
        for first in range(last - 1, -1, -1):
            length = (cuts[last].start - cuts[first].end) * FRAME_SECONDS + 2 * _MARGIN
            if length > limits.longest_seconds and choices:
                break
            misfit = (max(0, length - limits.segment_seconds) / slack) ** 2 + max(0, 1 - length / _SHORT)
            choices.append((best[first][0] + misfit + cuts[last].cost, first))
        best.append(min(choices))
    pieces, last = [], len(cuts) - 1
    while last:
        first = best[last][1]
        pieces.append((cuts[first].end, cuts[last].start))
        last = first
    return pieces[::-1]
