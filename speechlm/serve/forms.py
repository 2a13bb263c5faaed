"""A request's body as checked fields. It is read up to a limit, and never touches the disk."""

import asyncio
import sys
from collections.abc import AsyncGenerator
from typing import Annotated, Any, TypeVar

from fastapi import Request
from pydantic import Field, StrictBytes, TypeAdapter, ValidationError
from pydantic_core import from_json
from starlette.formparsers import FormParser, MultiPartException, MultiPartParser

from speechlm.serve.errors import Refusal
from speechlm.serve.settings import Settings

T = TypeVar("T")

Upload = StrictBytes  # a string is never taken for a file
Name = Annotated[str, Field(max_length=200)]

_LISTS = ("terms", "languages", "include", "timestamp_granularities")
_MOST_FILES, _MOST_FIELDS = 2, 500
_ROOM = 1 << 16  # bytes beside the limit, for the form around a file that just fits


class _MemoryParser(MultiPartParser):
    spool_max_size = sys.maxsize


async def read_fields(request: Request, settings: Settings) -> dict[str, Any]:
    """A form or a JSON object. Files are bytes, and an empty value is as good as none."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    body = _body(request, settings)
    if kind not in ("multipart/form-data", "application/x-www-form-urlencoded"):
        return json_fields(b"".join([chunk async for chunk in body]))
    try:
        if kind == "multipart/form-data":
            form = await _MemoryParser(request.headers, body, max_files=_MOST_FILES, max_fields=_MOST_FIELDS).parse()
        else:
            whole = b"".join([chunk async for chunk in body])
            if whole.lstrip().startswith(b"{"):  # as `curl -d` labels it
                return json_fields(whole)
            form = await FormParser(request.headers, _again(whole), max_fields=_MOST_FIELDS).parse()
    except MultiPartException as error:
        raise Refusal(f"the form cannot be read: {error.message}", "invalid_body") from error
    fields: dict[str, Any] = {}
    for key, given in form.multi_items():
        name, value = key.removesuffix("[]"), given if isinstance(given, str) else await given.read()
        if value == "":
            continue
        if name in _LISTS:
            fields.setdefault(name, []).append(value)
        elif name in fields and isinstance(value, bytes):
            raise Refusal(f"{name} is given twice; send one in each request", "invalid_value", param=name)
        else:
            fields[name] = value
    await form.close()
    return fields


def json_fields(data: bytes | str) -> dict[str, Any]:
    try:
        fields = from_json(data)
    except ValueError as error:
        raise Refusal(f"this is neither a form nor JSON: {error}", "invalid_body") from error
    if not isinstance(fields, dict):
        raise Refusal("the JSON must be an object", "invalid_body")
    return {name: value for name, value in fields.items() if value not in (None, "")}


def checked(shape: TypeAdapter[T], fields: dict[str, Any]) -> T:
    try:
        return shape.validate_python(fields)
    except ValidationError as errors:
        first = errors.errors()[0]
        name = str(first["loc"][0]) if first["loc"] else None
        if first["type"] == "missing":
            raise Refusal(f"{name} is required", "missing_required_parameter", param=name) from None
        if first["type"] == "bytes_type":
            message = f"{name} must be a file, uploaded as multipart/form-data; paths and URLs are not opened"
        else:
            message = f"{name}: {first['msg']}" if name else first["msg"].removeprefix("Value error, ")
        raise Refusal(message, "invalid_value", param=name) from None


async def _body(request: Request, settings: Settings) -> AsyncGenerator[bytes, None]:
    limit, size = settings.max_megabytes * 2**20 + _ROOM, 0
    stated, chunks = int(request.headers.get("content-length", 0)), request.stream()
    while max(stated, size) <= limit:
        try:
            chunk = await asyncio.wait_for(anext(chunks, None), settings.idle_seconds)
        except TimeoutError:
            raise Refusal(f"the upload stalled for {settings.idle_seconds:g} s", "timeout", status=408) from None
        if chunk is None:
            return
        size += len(chunk)
        yield chunk
    raise Refusal(f"the request is over the limit of {settings.max_megabytes:g} MB", "too_large", status=413)


async def _again(body: bytes) -> AsyncGenerator[bytes, None]:
    yield body
    yield b""  # the parser's sign of the end
