"""Where the results of `speechlm run` go. All of it is settled, and checked, before any work starts."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from speechlm.errors import OptionError
from speechlm.languages import UNSPACED
from speechlm.storage.destinations import check_outputs
from speechlm.tasks import Tag

if TYPE_CHECKING:
    from speechlm.inference.results import Result, Segment


class TextFormat(StrEnum):
    text = "text"
    json = "json"
    srt = "srt"
    vtt = "vtt"


_EXTENSIONS = {".txt": "text", ".json": "json", ".jsonl": "json", ".srt": "srt", ".vtt": "vtt"}


@dataclass(frozen=True)
class Plan:
    format: TextFormat
    files: list[Path] | None = None  # one for each input: its sound if the tag makes any, else its text
    shared: Path | None = None  # one file for the text of all inputs


def plan(
    tag: Tag, inputs: Sequence[Path | None], output: str | None, chosen: TextFormat | None, also_read: Path | None
) -> Plan:
    """`inputs` has the path of each input that is a file."""
    from speechlm.audio import FORMATS, audio_format
    from speechlm.audio.writing import VIDEO_FORMATS

    path = Path(output) if output and output != "-" else None
    is_folder = bool(output and (output.endswith(("/", os.sep)) or os.path.isdir(output)))  # noqa: PTH112
    extension = path.suffix.lower() if path and not is_folder else ""
    form = chosen or TextFormat(_EXTENSIONS.get(extension, "text"))
    subtitles = form in (TextFormat.srt, TextFormat.vtt)
    if subtitles and not (tag.hears or tag.speaks):
        raise OptionError(f"subtitles need times, and {tag} has no sound")
    if path and is_folder:
        ending = "wav" if tag.speaks else "txt" if form is TextFormat.text else form.value
        result = Plan(form, [path / f"{name}.{ending}" for name in _names(inputs)])
    elif len(inputs) > 1 and (tag.speaks or subtitles):
        raise OptionError("each of these inputs needs a file of its own: give -o a folder, such as -o out/")
    elif tag.speaks:
        if path is None:
            raise OptionError(f"{tag} makes speech: name a file for it, such as -o out.wav")
        if extension.lstrip(".") in VIDEO_FORMATS.keys() - FORMATS and tag.hears and tag.translates:
            raise OptionError(f"{path} is a video, which speechlm dub writes; run writes sound alone")
        audio_format(path)
        result = Plan(form, [path])
    elif extension.lstrip(".") in FORMATS | VIDEO_FORMATS:
        raise OptionError(f"{tag} makes text alone: name a .txt, .json, .srt or .vtt file")
    else:
        result = Plan(form, shared=path)
    check_outputs([*(result.files or []), *filter(None, [result.shared])], [*filter(None, [*inputs, also_read])])
    return result


def _names(inputs: Sequence[Path | None]) -> list[str]:
    """The inputs' own names where those differ, else numbered."""
    stems = [path.stem if path else "" for path in inputs]
    if all(stems) and len({stem.casefold() for stem in stems}) == len(stems):
        return stems
    width = len(str(len(stems)))
    return [f"{number:0{width}}-{stem}".rstrip("-") for number, stem in enumerate(stems, 1)]


def beginning(segments: Iterator["Segment"], tag: Tag, form: TextFormat, nbest: int) -> Iterator[str]:
    """As much of what `formatted` gives as is known after each segment."""
    from speechlm.inference.subtitles import srt_cues, vtt_cues

    if form in (TextFormat.srt, TextFormat.vtt):
        yield from (srt_cues if form is TextFormat.srt else vtt_cues)(segments)
        return
    both = {"transcript", "translation"} <= set(tag.roles)
    known, space = form is TextFormat.text and tag.hears and nbest == 1, ""
    for segment in segments:
        if known and not tag.converts_voice and (text := segment.transcript if both else segment.text):
            yield space + text
            space = "" if (tag.source if both else tag.target or tag.source) in UNSPACED else " "


def formatted(result: "Result", tag: Tag, form: TextFormat, name: str) -> str:
    from speechlm.inference.subtitles import to_srt, to_vtt

    if form is TextFormat.json:
        return json_line({"input": name, **result.to_dict()})
    if form is not TextFormat.text:
        return (to_srt if form is TextFormat.srt else to_vtt)(result.segments)
    if result.alternatives:
        return "\t".join(alternative.text for alternative in result.alternatives) + "\n"
    if {"transcript", "translation"} <= set(tag.roles):
        return f"{result.transcript}\t{result.translation}\n"
    return "" if tag.tasks in (("TTS",), ("VC",)) else result.text + "\n"


def json_line(value: object) -> str:
    # A file's name need not be valid Unicode.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"
