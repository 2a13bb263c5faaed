"""Results as responses: text, subtitles, sound, and server-sent events."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from fastapi.responses import Response, StreamingResponse

from speechlm.audio import Audio
from speechlm.inference.results import Result
from speechlm.inference.subtitles import to_srt, to_vtt
from speechlm.serve.errors import as_refusal

AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
TextFormat = Literal["text", "srt", "vtt"]

PCM_RATE = 24_000  # raw sound has no header, and OpenAI's clients count on this
MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
    "text": "text/plain",
    "srt": "text/plain",
    "vtt": "text/vtt",
    "json": "application/json",
}


def encoded(audio: Audio, form: str) -> bytes:
    return audio.resample(PCM_RATE).pcm() if form == "pcm" else audio.encode(form)


def written(result: Result, form: str) -> str:
    return result.text + "\n" if form == "text" else (to_srt if form == "srt" else to_vtt)(result.segments)


def reply(result: Result, form: str, content: bytes | str | dict[str, Any]) -> Response:
    """The kinds of the result's warnings go in a header, since most formats have no place for them."""
    kinds = ", ".join(dict.fromkeys(problem.kind for problem in result.warnings))
    body = json.dumps(content, ensure_ascii=False) if isinstance(content, dict) else content
    return Response(body, headers={"X-Speechlm-Warnings": kinds} if kinds else None, media_type=MEDIA_TYPES[form])


def chunked(chunks: Iterator[bytes], form: str) -> Response:
    return StreamingResponse(_started(chunks), media_type=MEDIA_TYPES[form])


def event_stream(events: Iterator[dict[str, Any]]) -> Response:
    def lines(events: Iterable[dict[str, Any]]) -> Iterator[str]:
        try:
            for event in events:
                yield f"data: {json.dumps(event)}\n\n"
        except Exception as error:
            yield f"data: {json.dumps({'type': 'error', 'error': as_refusal(error).to_dict()})}\n\n"
        else:
            yield "data: [DONE]\n\n"

    return StreamingResponse(lines(_started(events)), media_type="text/event-stream")


def _started(items: Iterator[Any]) -> Iterator[Any]:
    """The first item is made before the headers go out, so that bad input still gets its status."""
    return itertools.chain(list(itertools.islice(items, 1)), items)
