"""Segments as SubRip and WebVTT cues."""

import html
import textwrap
from collections.abc import Iterator, Sequence

from speechlm.inference.results import Segment
from speechlm.text.sentences import shorten

_LINE = 42  # characters; a cue has up to two lines


def _cues(segments: Sequence[Segment]) -> Iterator[tuple[float, float, str]]:
    """A segment too long for one cue shares its time among several, by their lengths."""
    for segment in segments:
        if segment.start is None or segment.end is None:
            continue
        lines = [line for part in shorten(" ".join(segment.text.split()), 2 * _LINE - 8) for line in _wrapped(part)]
        start, pace = segment.start, (segment.end - segment.start) / max(1, sum(map(len, lines)))
        for text in lines:
            yield start, (start := start + pace * len(text)), text


def _wrapped(text: str) -> list[str]:
    lines = shorten(text, _LINE)
    lines = lines if len(lines) <= 2 else textwrap.wrap(text, _LINE)
    return ["\n".join(lines[first : first + 2]) for first in range(0, len(lines), 2)]


def _clock(seconds: float, mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{mark}{milliseconds % 1000:03}"


def to_srt(segments: Sequence[Segment]) -> str:
    # SubRip has no escapes, so what players would read as markup or as a time line is given look-alike characters.
    inert = str.maketrans("<>{}", "‹›()")
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.translate(inert)}\n\n"
        for number, (start, end, text) in enumerate(_cues(segments), 1)
    )


def to_vtt(segments: Sequence[Segment]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text in _cues(segments)
    )
