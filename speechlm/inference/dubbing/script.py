"""The lines of a dub as a file that people edit, and that file read back."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import srt

from speechlm.errors import InputError, OptionError
from speechlm.inference.results import Segment
from speechlm.inference.subtitles import INERT, to_srt
from speechlm.inference.words import join_words
from speechlm.storage.files import PathLike, read_text
from speechlm.text.sentences import ends_sentence

_SAME_TIME = 0.002  # seconds
_NEAR = 30.0  # seconds by which a line may have been moved
_SENTENCE_PAUSE, _LONGEST, _MOST_CUES = 2.0, 30.0, 16  # seconds between cues, seconds and cues in one line
_MARKUP = re.compile(r"</?(?:[biu]|font)\b[^<>]*>|\{\\[^{}]*\}", re.IGNORECASE)
_TIME_LINE = re.compile(r"\d:\d\d\S*\s*[-–—]+\s*>")


def script_format(path: PathLike) -> str:
    if (extension := Path(path).suffix.lower()) not in (".json", ".srt"):
        raise OptionError(f"a script is a .json or .srt file, not {path}")
    return extension


def script_text(lines: Sequence[Segment], path: PathLike) -> str:
    if script_format(path) == ".srt":
        return to_srt(lines)
    rows = [{"start": s.start, "end": s.end, "transcript": s.transcript, "text": s.text} for s in lines if s.text]
    return json.dumps({"segments": rows}, ensure_ascii=False, indent=1) + "\n"


def read_script(path: PathLike, seconds: float) -> list[Segment]:
    """Its cues or segments in order. One whose `translation` is None has a transcript that is to be translated."""
    reader = _srt if script_format(path) == ".srt" else _json
    lines = []
    for where, line in reader(read_text(path), path):
        start, end = line.start, line.end
        if not (start is not None and end is not None and 0 <= start <= end < math.inf):
            raise InputError(f"{path}, {where}: it must start at 0 or later, and not end before it starts")
        if start >= seconds:
            raise InputError(f"{path}, {where}: it starts at {start:.1f} s, and the recording lasts {seconds:.1f} s")
        lines.append(line)
    if not lines:
        raise InputError(f"{path} has no lines to dub")
    return sorted(lines, key=lambda line: line.start or 0)


def _srt(text: str, path: PathLike) -> Iterator[tuple[str, Segment]]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        cues = list(srt.parse(text))
    except srt.SRTParseError as error:
        raise InputError(f"{path} is not SubRip text at: {error.unmatched_content.strip()[:60]!r}") from error
    for number, cue in enumerate(cues, 1):
        if _TIME_LINE.search(cue.content):
            raise InputError(f"{path}: the times after cue {number} are not like 00:01:02,500 --> 00:01:04,000")
        words = " ".join(_MARKUP.sub("", cue.content).split())
        start, end = cue.start.total_seconds(), cue.end.total_seconds()
        yield f"cue {number}", Segment(words, translation=words, start=start, end=end)


def _json(text: str, path: PathLike) -> Iterator[tuple[str, Segment]]:
    try:
        script = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}") from error
    if not (isinstance(script, dict) and isinstance(script.get("segments"), list)):
        raise InputError(f'{path} must be an object with a list of "segments"')
    for number, row in enumerate(script["segments"], 1):
        try:
            yield f"segment {number}", _line(row, str(script.get("text", "")))
        except InputError as error:
            raise InputError(f"{path}, segment {number}: {error}") from error


def _line(row: Any, whole: str) -> Segment:
    if not (isinstance(row, dict) and all(type(row.get(name)) in (int, float) for name in ("start", "end"))):
        raise InputError('it needs a "start" and an "end", as numbers of seconds')
    text, transcript, translation = texts = [row.get(name) for name in ("text", "transcript", "translation")]
    if not all(isinstance(each, str | None) for each in texts) or texts == [None] * 3:
        raise InputError('it needs a "text" or a "transcript", as a string')
    if text is None and (unknown := sorted(row.keys() - Segment().to_dict().keys())):
        raise InputError(f'it has no "text", and {unknown[0]!r} is not known')
    # The JSON of `run` has its text twice in a segment, and once more in `whole`, which shows the one left unedited.
    twin = translation if translation is not None or "translation" not in row else transcript
    if text is not None and twin is not None and text != twin:
        edited = [each for each in (text, twin) if each not in whole or not each]
        if len(edited) != 1:
            raise InputError('its "text" differs from its twin, and which was edited is not clear; make them the same')
        [text] = edited
    if translation is None and "translation" in row:  # from recognition alone
        text, transcript = None, text or transcript
    text = translation if text is None else text
    return Segment(text or "", transcript, text, start=row["start"], end=row["end"])


def compared(script: list[Segment], made: list[Segment], language: str, *, cues: bool) -> list[Segment]:
    """The lines to dub. `made` has those that the model wrote before, and an unchanged one is taken from there."""
    known: dict[str, list[Segment]] = defaultdict(list)
    for line in made:
        known[_key(line.text)].append(line)

    def earlier(line: Segment) -> Segment | None:
        distances = {abs((old.start or 0) - (line.start or 0)): old for old in known.get(_key(line.text), ())}
        return distances[min(distances)] if min(distances, default=math.inf) < _NEAR else None

    lines = _sentences([cue for cue in script if cue.text], earlier, language) if cues else script
    return [_updated(line, earlier(line), cues=cues) for line in lines]


def _key(text: str) -> str:
    return "".join(text.translate(INERT).split())


def _updated(line: Segment, old: Segment | None, *, cues: bool) -> Segment:
    if old is None:
        return line
    if line.transcript and old.transcript and line.transcript != old.transcript:
        return replace(line, text="", translation=None)
    moved = abs((line.start or 0) - (old.start or 0)) > _SAME_TIME or (not cues and line.end != old.end)
    return replace(old, start=line.start, end=line.end, words=()) if moved else old


def _sentences(cues: list[Segment], earlier: Callable[[Segment], Segment | None], language: str) -> list[Segment]:
    """Cues that together are a line made before become that line, and the others are joined up to a stop."""

    def line(first: int, last: int) -> Segment:
        text = join_words([cue.text for cue in cues[first:last]], language)
        return Segment(text, translation=text, start=cues[first].start, end=cues[last - 1].end)

    def old_end(first: int) -> int | None:
        lasts = range(min(first + _MOST_CUES, len(cues)), first, -1)
        return next(
            (last for last in lasts if earlier(line(first, last)) and not any(map(paused, range(first + 1, last)))),
            None,
        )

    def paused(index: int) -> bool:
        return (cues[index].start or 0) - (cues[index - 1].end or 0) > _SENTENCE_PAUSE

    def goes_on(first: int, index: int) -> bool:
        long = (cues[index].end or 0) - (cues[first].start or 0) > _LONGEST
        return not (long or paused(index) or ends_sentence(cues[index - 1].text) or old_end(index))

    lines, first = [], 0
    while first < len(cues):
        last = old_end(first) or next((i for i in range(first + 1, len(cues)) if not goes_on(first, i)), len(cues))
        lines.append(line(first, last))
        first = last
    return lines
