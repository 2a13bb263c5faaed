"""OpenAI's `/audio/transcriptions` and `/audio/translations`."""

import zlib
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, TypeAdapter

from speechlm.inference.results import Result, Segment
from speechlm.languages import UNSPACED, language_name
from speechlm.serve import replies
from speechlm.serve.choosing import choose, read_language
from speechlm.serve.errors import Refusal
from speechlm.serve.forms import Name, Upload, checked
from speechlm.serve.service import Admitted, Visit
from speechlm.tasks import Tag

router = APIRouter()

_PIECES_A_STEP = 2  # of a streamed answer, so that its first words come soon


class _Asked(BaseModel):
    """Hints that no engine takes, such as `prompt`, are passed over, and so is `model`."""

    file: Upload
    language: Name | None = None
    languages: Annotated[list[Name], Field(max_length=200)] = []
    target_language: Name = "en"
    response_format: Literal["json", "verbose_json", replies.TextFormat] = "json"
    temperature: Annotated[float, Field(ge=0, le=1)] = 0
    timestamp_granularities: list[Literal["word", "segment"]] = []
    include: list[str] = []
    stream: bool = False


_ASKED = TypeAdapter(_Asked)


@router.post("/v1/audio/transcriptions")
def transcribe(visit: Admitted) -> Response:
    return _answer(visit, checked(_ASKED, visit.fields), None)


@router.post("/v1/audio/translations")
def translate(visit: Admitted) -> Response:
    asked = checked(_ASKED, visit.fields)
    return _answer(visit, asked, read_language(asked.target_language, "target_language"))


def _answer(visit: Visit, asked: _Asked, target: str | None) -> Response:
    form = asked.response_format
    if asked.include:
        raise Refusal("this server has no log-probabilities to include", "invalid_value", param="include")
    if asked.stream and form not in ("json", "text"):
        raise Refusal(f"stream goes with json or text, not with {form}", "invalid_value", param="stream")
    if "word" in asked.timestamp_granularities and (form != "verbose_json" or target):
        message = "word times are for transcriptions with response_format=verbose_json"
        raise Refusal(message, "invalid_value", param="timestamp_granularities")
    sound = visit.sound(asked.file, "file")
    tag = choose(visit, "S2TT" if target else "ASR", sound, [asked.language, *asked.languages], target)
    common, seconds = {"languages": [{"code": tag.source}]}, round(sound.seconds, 3)
    if asked.stream:
        segments = visit.model.segments(tag, sound, temperature=asked.temperature, batch_size=_PIECES_A_STEP)
        return replies.event_stream(_events(segments, tag, common))
    result = visit.run(tag, sound, temperature=asked.temperature)
    if form not in ("json", "verbose_json"):
        return replies.reply(result, form, replies.written(result, form))
    body: dict[str, Any] = {"text": result.text, **common, "usage": {"type": "duration", "seconds": seconds}}
    body["warnings"] = [vars(problem) for problem in result.warnings]
    if form == "verbose_json":
        language = language_name(tag.target or tag.source or "").lower()
        body |= {"task": "translate" if target else "transcribe", "language": language, "duration": seconds}
        body |= _timed(result, asked)
    return replies.reply(result, "json", body)


def _events(segments: Iterator[Segment], tag: Tag, common: dict[str, Any]) -> Iterator[dict[str, Any]]:
    space = "" if (tag.target or tag.source) in UNSPACED else " "
    deltas, warnings = list[str](), list[dict[str, Any]]()
    for segment in segments:
        warnings += map(vars, segment.warnings)
        if segment.text:
            deltas.append(space * bool(deltas) + segment.text)
            yield {"type": "transcript.text.delta", "delta": deltas[-1]}
    yield {"type": "transcript.text.done", "text": "".join(deltas), **common, "warnings": warnings}


def _timed(result: Result, asked: _Asked) -> dict[str, Any]:
    segments = [segment for segment in result.segments if segment.text]
    # Typed clients insist on these, and engines do not report them. No client drops a segment for these values.
    unknown = {"seek": 0, "tokens": [], "avg_logprob": 0.0, "no_speech_prob": 0.0}
    timed = {
        "segments": [
            {
                "id": number,
                "start": segment.start,
                "end": segment.end,
                "text": segment.text,
                "temperature": asked.temperature,
                "compression_ratio": len(segment.text.encode()) / len(zlib.compress(segment.text.encode())),
                **unknown,
            }
            for number, segment in enumerate(segments)
        ]
    }
    if "word" in asked.timestamp_granularities:
        if segments and not any(segment.words for segment in segments):
            raise Refusal("this model cannot time words", "unsupported_task", param="timestamp_granularities")
        timed["words"] = [{"word": w.text, "start": w.start, "end": w.end} for s in segments for w in s.words]
    return timed
