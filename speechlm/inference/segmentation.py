"""Cutting a recording at its pauses into pieces of a length that the model knows."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from speechlm.audio import Audio, Tape
from speechlm.inference.activity import FRAME_SECONDS, Activity, detect_blocks
from speechlm.inference.engine import Limits

MARGIN = 0.2  # seconds kept on each side of speech
LONGEST_PAUSE = 1.5  # inside a piece
_SHORT = 2.0  # a piece under this has too little context
_SEARCH = 12  # frames in which the quietest is offered as a cut, for speech that never pauses
_HELD, _UNSETTLED = 6, 2  # in longest pieces: what is cut at a time, and the end of it that is cut again later


class _Cut(NamedTuple):
    """The frames from `start` to `end` lie between two pieces."""

    start: int
    end: int
    cost: float


class Clip(NamedTuple):
    """A piece of a recording, with its times in it."""

    audio: Audio
    start: float
    end: float
    speech: tuple[float, float]  # without the margins
    doubtful: bool


def clips(tape: Tape, blocks: Iterable[Activity], limits: Limits) -> Iterator[Clip]:
    """The pieces of a recording of any length, as the `blocks` that are detected in it come."""
    held, origin, done = Activity.joined([]), 0, 0.0  # `held` starts at the frame `origin`
    for block in chain(blocks, [None]):
        held = Activity.joined([held, block]) if block else held
        offset = origin * FRAME_SECONDS
        seconds = len(held.level) * FRAME_SECONDS if block else tape.seconds - offset
        if block and seconds < _HELD * limits.longest_seconds:
            continue
        settled = seconds - _UNSETTLED * limits.longest_seconds if block else math.inf
        speech = np.array(held.spans()).reshape(-1, 2) * FRAME_SECONDS + offset
        for low, high in segment(held, seconds, limits):
            if high > settled:
                settled = min(settled, low)
                break
            start, done = max(done, round(offset + low, 3)), round(offset + high, 3)
            within = speech[(speech[:, 1] > start) & (speech[:, 0] < done)].clip(start, done)
            bounds = (float(within.min(initial=done)), float(within.max(initial=start)))
            yield Clip(tape.cut(start, done), start, done, bounds, held.doubtful(low, high))
        if block:
            frames = int(settled / FRAME_SECONDS + 1e-6)
            held, origin = held.after(frames), origin + frames
            tape.forget(origin * FRAME_SECONDS)


def halves(clip: Clip) -> list[Clip]:
    """The same speech cut again, into two or three."""
    tape, seconds, offset = Tape(clip.audio, clip.audio.rate), clip.audio.seconds, clip.start
    return [
        Clip(audio, round(offset + start, 3), round(offset + end, 3), (offset + first, offset + last), doubtful)
        for audio, start, end, (first, last), doubtful in clips(
            tape, detect_blocks(tape), Limits(0.6 * seconds, 0.8 * seconds, 0)
        )
    ]


def segment(activity: Activity, seconds: float, limits: Limits) -> list[tuple[float, float]]:
    """The start and end of each piece, in seconds. Together they cover all the speech, and none overlap."""
    passages: list[list[tuple[int, int]]] = []
    for span in activity.spans():
        if not passages or (span[0] - passages[-1][-1][1]) * FRAME_SECONDS > LONGEST_PAUSE:
            passages.append([])
        passages[-1].append(span)
    frames = [piece for passage in passages for piece in _cheapest(_cuts(passage, activity), limits)]
    pieces = [(start * FRAME_SECONDS, end * FRAME_SECONDS) for start, end in frames]
    borders = [0.0, *((before[1] + after[0]) / 2 for before, after in pairwise(pieces)), seconds]
    return [
        (round(max(start - MARGIN, low), 3), round(min(end + MARGIN, high), 3))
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
            length = (cuts[last].start - cuts[first].end) * FRAME_SECONDS + 2 * MARGIN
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
