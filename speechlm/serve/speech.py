"""OpenAI's `/audio/speech`."""

import base64
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Response
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter

from speechlm.audio import Audio, AudioSource, Samples
from speechlm.serve import replies
from speechlm.serve.choosing import choose
from speechlm.serve.errors import Refusal
from speechlm.serve.forms import Name, checked
from speechlm.serve.service import Admitted, Visit
from speechlm.tasks import Tag
from speechlm.text.sentences import split_sentences

router = APIRouter()

_SLOWEST = 0.5  # that one pass of `Audio.at_pace` goes
_PAUSE = 0.1  # seconds after the first sentence


def _voice_id(voice: Any) -> Any:
    return voice.get("id", voice) if isinstance(voice, dict) else voice


class _Asked(BaseModel):
    """`model` and `instructions` are passed over."""

    input: str
    voice: Annotated[Name | None, BeforeValidator(_voice_id)] = None
    language: Name | None = None
    response_format: replies.AudioFormat = "mp3"
    speed: Annotated[float, Field(ge=0.25, le=4)] = 1
    stream_format: Literal["audio", "sse"] = "audio"


_ASKED = TypeAdapter(_Asked)


@router.post("/v1/audio/speech")
def speak(visit: Admitted) -> Response:
    asked = checked(_ASKED, visit.fields)
    text, voice, form = visit.text(asked.input, "input"), visit.voice(asked.voice), asked.response_format
    tag = choose(visit, "TTS", text, [asked.language])
    if form == "pcm":  # the one format whose parts can simply follow each other
        chunks = _encoded(_as_spoken(visit, tag, text, voice), asked)
        return replies.event_stream(_events(chunks)) if asked.stream_format == "sse" else replies.chunked(chunks, form)
    result = visit.run(tag, text, voice=voice)
    chunks = _encoded([result.audio], asked)
    if asked.stream_format == "sse":
        return replies.event_stream(_events(chunks))
    return replies.reply(result, form, b"".join(chunks))


def _as_spoken(visit: Visit, tag: Tag, text: str, voice: AudioSource | None) -> Iterator[Audio]:
    """The first sentence is made by itself, so that sound starts soon; the rest come a few at a time."""
    line, _, others = text.strip().partition("\n")
    first, *rest = split_sentences(line, len(line)) or [""]
    parts: list[Samples] = []
    for part in filter(str.strip, (first, f"{' '.join(rest)}\n{others}")):
        answer = next(visit.model.answers(tag, [part], voice=voice, batch_size=1))
        for segment in answer.segments(parts.append):
            if segment.audio:
                yield Audio(np.concatenate(parts), segment.audio.rate)
                parts.clear()
        parts = [np.zeros(round(_PAUSE * visit.seat.sample_rate), np.float32)]


def _encoded(sounds: Iterable[Audio | None], asked: _Asked) -> Iterator[bytes]:
    silent, first = True, max(asked.speed, _SLOWEST)
    for sound in sounds:
        if sound and len(sound.samples):
            silent = False
            yield replies.encoded(sound.at_pace(first).at_pace(asked.speed / first), asked.response_format)
    if silent:
        raise Refusal("the input has no words to speak", "invalid_input", param="input")


def _events(chunks: Iterator[bytes]) -> Iterator[dict[str, Any]]:
    for chunk in chunks:
        yield {"type": "speech.audio.delta", "audio": base64.b64encode(chunk).decode()}
    yield {"type": "speech.audio.done"}
