"""Segments as SubRip and WebVTT cues."""

import html
import textwrap
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from speechlm.inference.results import Segment, Word
from speechlm.inference.words import letters
from speechlm.text.sentences import shorten

_LINE = 42  # characters; a cue has up to two lines
_SHORTEST, _LONGEST = 1.0, 7.0  # seconds on the screen
_READING = 17  # characters a second
_LINGER = 0.3  # seconds after the last word
# SubRip has no escapes, so what players would read as markup or as a time line is given look-alike characters.
INERT = str.maketrans("<>{}", "‹›()")


class Cue(NamedTuple):
    start: float
    end: float
    text: str


def _cues(segments: Iterable[Segment]) -> Iterator[Cue]:
    """A cue stays until it can have been read, as far as the next one lets it."""
    held: Cue | None = None  # the last of a segment, if it wants time after the segment's end
    for segment in segments:
        if segment.start is None or segment.end is None or not (cues := _timed(segment, segment.start, segment.end)):
            continue
        if held:
            yield _lengthened(held, cues[0].start)
        for cue, following in pairwise(cues):
            yield _lengthened(cue, following.start)
        held = cues[-1]._replace(end=min(_wanted_end(cues[-1]), max(segment.end, cues[-1].end)))
        if _wanted_end(cues[-1]) <= segment.end:
            yield held
            held = None
    if held:
        yield held


def _wanted_end(cue: Cue) -> float:
    return min(max(cue.end + _LINGER, cue.start + max(_SHORTEST, len(cue.text) / _READING)), cue.start + _LONGEST)


def _lengthened(cue: Cue, limit: float) -> Cue:
    return cue._replace(end=max(cue.start, min(_wanted_end(cue), limit)))


def _timed(segment: Segment, start: float, end: float) -> list[Cue]:
    """A share of the text is shown while the same share of the transcript is said, which is exact for a transcript."""
    text = " ".join(segment.text.split())
    words = [word for word in segment.words if letters(word.text)] or [Word(text, start, end)]
    marks = np.array([0, *accumulate(letters(word.text) for word in words)], float)
    marks *= letters(text) / max(1, marks[-1])
    shares = np.stack([marks[:-1] + 1e-6, marks[1:]], 1).ravel()  # a pause lies just after the share before it
    times = [time for word in words for time in (word.start, word.end)]

    def cues(part: str, before: int) -> list[Cue]:
        first, last = np.interp([before + 1e-6, before + letters(part)], shares, times).tolist()
        halves = _halves(part) if last - first > _LONGEST else []
        if len(halves) < 2:
            return [Cue(first, last, part)]
        return each([line for half in halves for line in _wrapped(half)], before)

    def each(parts: list[str], before: int) -> list[Cue]:
        starts = accumulate(map(letters, parts), initial=before)
        return [cue for part, count in zip(parts, starts, strict=False) for cue in cues(part, count)]

    return each([line for part in shorten(text, 2 * _LINE - 8) for line in _wrapped(part)], 0)


def _halves(text: str) -> list[str]:
    """Cut between words, or anywhere in a script that has no spaces."""
    words = text.split()
    if len(words) == 1:
        return shorten(text, max(len(text) // 2 + 1, _LINE // 2))
    cut = min(range(1, len(words)), key=lambda index: abs(len(" ".join(words[:index])) - len(text) / 2))
    return [" ".join(words[:cut]), " ".join(words[cut:])]


def _wrapped(text: str) -> list[str]:
    lines = shorten(text, _LINE)
    lines = lines if len(lines) <= 2 else textwrap.wrap(text, _LINE)
    return ["\n".join(lines[first : first + 2]) for first in range(0, len(lines), 2)]


def _clock(seconds: float, mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{mark}{milliseconds % 1000:03}"


def srt_cues(segments: Iterable[Segment]) -> Iterator[str]:
    for number, (start, end, text) in enumerate(_cues(segments), 1):
        yield f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.translate(INERT)}\n\n"


def vtt_cues(segments: Iterable[Segment]) -> Iterator[str]:
    """The header comes with the first cue, so that nothing is written for an input that cannot be read."""
    header = "WEBVTT\n\n"
    for start, end, text in _cues(segments):
        yield f"{header}{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        header = ""
    yield header


def to_srt(segments: Iterable[Segment]) -> str:
    return "".join(srt_cues(segments))


def to_vtt(segments: Iterable[Segment]) -> str:
    return "".join(vtt_cues(segments))
