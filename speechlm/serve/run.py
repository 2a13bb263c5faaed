"""`/run`: any tag, with an uploaded voice and the options of `speechlm run`."""

import base64
import dataclasses
from typing import Any, Literal, get_args

from fastapi import APIRouter, Response
from pydantic import BaseModel, ConfigDict, TypeAdapter

from speechlm.inference.options import Options
from speechlm.serve import replies
from speechlm.serve.errors import Refusal
from speechlm.serve.forms import Name, Upload, checked
from speechlm.serve.service import Admitted, Visit
from speechlm.storage.files import decode_text
from speechlm.tasks import Tag, parse_tag

router = APIRouter()

_OPTIONS = TypeAdapter(Options)
_OPTION_NAMES = [field.name for field in dataclasses.fields(Options) if field.name != "batch_size"]


class _Asked(BaseModel):
    model_config = ConfigDict(extra="allow")

    tag: Name
    file: Upload | None = None
    text: str | None = None
    voice: Upload | Name | None = None
    response_format: Literal["json", replies.TextFormat, replies.AudioFormat] = "json"
    audio_format: replies.AudioFormat = "wav"


_ASKED = TypeAdapter(_Asked)


@router.post("/v1/run")
def run(visit: Admitted) -> Response:
    asked = checked(_ASKED, visit.fields)
    tag, form, options = parse_tag(asked.tag), asked.response_format, decoding_options(asked)
    visit.seat.chain(tag, Options(**options))
    timed = tag.hears or tag.speaks
    if (form in get_args(replies.AudioFormat) and not tag.speaks) or (form in ("srt", "vtt") and not timed):
        raise Refusal(f"{tag} gives no {form}", "invalid_value", param="response_format")
    result = visit.run(tag, _source(visit, tag, asked), voice=visit.voice(asked.voice), **options)
    if form in get_args(replies.TextFormat):
        return replies.reply(result, form, replies.written(result, form))
    if result.audio and form != "json":
        return replies.reply(result, form, replies.encoded(result.audio, form))
    body = result.to_dict() | {name: replies.written(result, name) for name in ("srt", "vtt") if timed}
    if result.audio and len(result.audio.samples):
        body["audio"] = base64.b64encode(replies.encoded(result.audio, asked.audio_format)).decode()
    return replies.reply(result, form, body)


def decoding_options(asked: BaseModel) -> dict[str, Any]:
    """A request's other fields, as the keywords of `Options`."""
    others = asked.model_extra or {}
    if unknown := [name for name in others if name not in _OPTION_NAMES]:
        names = ", ".join([*type(asked).model_fields, *_OPTION_NAMES])
        raise Refusal(f"there is no field {unknown[0][:50]}; the fields are {names}", "unknown_parameter")
    options = checked(_OPTIONS, others)
    return {name: getattr(options, name) for name in others}


def _source(visit: Visit, tag: Tag, asked: _Asked) -> Any:
    if tag.hears and asked.file is not None and asked.text is None:
        return visit.sound(asked.file, "file")
    if tag.hears:
        raise Refusal(f"{tag} takes speech, uploaded as file, and no text", "invalid_value", param="file")
    if (asked.file is None) == (asked.text is None):
        raise Refusal(f"{tag} takes either text or a text file", "invalid_value", param="text")
    return visit.text(asked.text or decode_text(asked.file or b"", "the file"), "text")
