"""How far an output lags behind its source, for one utterance, by the definitions that SimulEval uses.

`delays` has one time for each word of the output, and `length` is the source's: milliseconds, or words of a text.
"""

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from statistics import fmean

import numpy as np

_SPEECH_TOKEN = 300  # milliseconds of speech that count as one token in ATD


def lags(delays: Sequence[float], length: float, reference_words: int) -> dict[str, float]:
    return {
        "al": _average_lagging(delays, length, reference_words),
        "laal": _average_lagging(delays, length, max(reference_words, len(delays))),
        "ap": sum(delays) / (length * reference_words),
        "dal": _differentiable_lagging(delays, length),
        "start_offset": delays[0],
        "end_offset": delays[-1] - length,
    }


def _average_lagging(delays: Sequence[float], length: float, words: int) -> float:
    """Behind an even writer of that many words, up to the first word that waited for the whole source."""
    count = next((place for place, delay in enumerate(delays, 1) if delay >= length), len(delays))
    return fmean(delay - place * length / words for place, delay in enumerate(delays[:count]))


def _differentiable_lagging(delays: Sequence[float], length: float) -> float:
    """A lag is never made up: each word takes as long as its share of the source."""
    behind = [delay - place * length / len(delays) for place, delay in enumerate(delays)]
    return float(np.maximum.accumulate(behind).mean())


def average_token_delay(delays: Sequence[float], *, speech: bool, written: Sequence[float] | None = None) -> float:
    """From the end of a source token to the end of the word that it is paired with.

    `written` is when each word appeared, if that was later than its delay.
    """
    token = _SPEECH_TOKEN if speech else 1
    ends = list(accumulate(written or delays, lambda end, time: max(end, time) + (not speech), initial=0.0))[1:]
    source, paired = [0.0], list[float]()  # the end of each source token, counted from 1, and of each word's
    for delay, words in groupby(delays):
        surplus = max(0, len(paired) - (len(source) - 1))
        while source[-1] < delay - 1e-6:
            source.append(min(source[-1] + token, delay))
        for _ in words:
            paired.append(source[min(len(paired) + 1 - surplus, len(source) - 1)])
    return fmean(end - start for start, end in zip(paired, ends, strict=True))


def erasure(shown: Sequence[Sequence[str]]) -> float:
    """Words taken off the end of the text, over all its updates, for each word of the last one."""
    erased = sum(len(before) - _shared(before, after) for before, after in pairwise(shown))
    return erased / max(1, len(shown[-1]))


def settling_times(shown: Sequence[Sequence[str]], times: Sequence[float]) -> list[float]:
    """For each word of the last text: since when it, and all before it, have stood unchanged."""
    kept = list(accumulate((_shared(text, shown[-1]) for text in reversed(shown)), min))[::-1]
    return [time for time, (a, b) in zip(times, pairwise([0, *kept]), strict=True) for _ in range(a, b)]


def _shared(a: Sequence[str], b: Sequence[str]) -> int:
    return next((place for place, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def playing_times(ready: Sequence[float], durations: Sequence[float]) -> list[float]:
    """When each chunk of speech starts, given that it waits for the one before."""
    starts, free = [], 0.0
    for time, duration in zip(ready, durations, strict=True):
        starts.append(max(time, free))
        free = starts[-1] + duration
    return starts


def ear_voice_span(
    starts: Sequence[float], durations: Sequence[float], letters: Sequence[int], speech: tuple[float, float]
) -> float:
    """The mean time from a point of the source's speech to the same point of the output, counted in its letters."""
    total, (first, last) = sum(letters), speech
    middles = sum(count * (start + time / 2) for start, time, count in zip(starts, durations, letters, strict=True))
    return middles / total - (first + last) / 2
