"""`/live`: a socket that takes speech or text as it comes, and sends back events and speech."""

import asyncio
import queue
from contextlib import suppress
from typing import Annotated, Any, Literal, cast

import anyio
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, TypeAdapter

from speechlm.inference.activity import RATE
from speechlm.inference.live import Stream
from speechlm.inference.live.policies import WaitForEnd
from speechlm.inference.live.sources import pcm_chunks
from speechlm.serve import replies
from speechlm.serve.errors import Refusal, as_refusal, client_left
from speechlm.serve.forms import Name, checked, json_fields
from speechlm.serve.guard import check_key
from speechlm.serve.run import decoding_options
from speechlm.serve.service import Service, Visit
from speechlm.tasks import parse_tag

router = APIRouter()

LARGEST_MESSAGE = 4 << 20  # bytes
_DONE, _GOING_AWAY, _REFUSED, _FAILED, _TRY_LATER = 1000, 1001, 1008, 1011, 1013


class _Opening(BaseModel):
    model_config = ConfigDict(extra="allow")

    tag: Name
    rate: Annotated[int, Field(ge=8000, le=192_000)] = RATE
    policy: Name | None = None
    latency: Name = "medium"
    voice: Name | None = None
    voice_base64: Base64Bytes | None = None
    api_key: str | None = None


class _Note(BaseModel):
    type: Literal["text", "end"]
    text: str = ""


_OPENING, _NOTE = TypeAdapter(_Opening), TypeAdapter(_Note)


class _Inbox:
    """What a client has sent and the stream has not read. It is a file to `pcm_chunks`."""

    def __init__(self) -> None:
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.sent = self.taken = 0

    def put(self, message: bytes | str) -> None:
        if message:
            self.sent += len(message)
            self._messages.put(message)

    def close(self) -> None:
        self._messages.put(b"")

    def read(self, _: int = 0) -> Any:
        self.taken += len(message := self._messages.get())
        return message

    def texts(self) -> Any:
        while text := self.read():
            yield text


@router.websocket("/v1/live")
async def live(socket: WebSocket) -> None:
    service: Service = socket.app.state.service
    await socket.accept()
    refusal = None
    try:
        opening = checked(_OPENING, await _opening(socket, service))
        service.sockets.add(socket)
        with service.visit() as visit:
            await _Session(socket, visit, opening).run()
    except Exception as error:
        refusal = client_left() if isinstance(error, WebSocketDisconnect) else as_refusal(error)
    try:
        with suppress(WebSocketDisconnect, RuntimeError):  # it may be closed already
            if refusal:
                await socket.send_json({"type": "error", "error": refusal.to_dict()})
                await socket.close({429: _TRY_LATER, 503: _TRY_LATER, 500: _FAILED}.get(refusal.status, _REFUSED))
            else:
                await socket.close(_GOING_AWAY if service.stopping.is_set() else _DONE)
    finally:
        service.sockets.discard(socket)
        service.metrics.requests.labels("/v1/live", refusal.status if refusal else 200).inc()


async def _opening(socket: WebSocket, service: Service) -> dict[str, Any]:
    message = await _receive(socket, service.settings.idle_seconds)
    if not isinstance(message, str):
        raise Refusal('the first message is JSON, such as {"tag": "[ASR English]"}', "invalid_body")
    fields = json_fields(message)
    check_key(service.settings, socket.headers, str(fields.get("api_key", "")))
    return fields


async def _receive(socket: WebSocket, patience: float | None) -> bytes | str:
    try:
        async with asyncio.timeout(patience):
            message = await socket.receive()
    except TimeoutError:
        raise Refusal(f"nothing came for {patience:g} s", "timeout", status=408) from None
    if message["type"] == "websocket.disconnect":
        raise client_left()
    return cast(bytes | str, message.get("text") or message.get("bytes") or b"")


class _Session:
    """The socket is read all along, so that a client's leaving is seen at once. The stream has a thread."""

    def __init__(self, socket: WebSocket, visit: Visit, opening: _Opening) -> None:
        self.socket, self.visit, self.opening = socket, visit, opening
        self.tag, self.inbox = parse_tag(opening.tag), _Inbox()
        self.keeps_all = False
        self.failure: Refusal | None = None

    async def run(self) -> None:
        stopping = asyncio.create_task(self.visit.service.stopping.wait())
        stopping.add_done_callback(lambda _: self.inbox.close())
        reader = asyncio.create_task(self._listen())
        try:
            await anyio.to_thread.run_sync(self._answer)
        except Exception as error:
            raise self.failure or error from None
        finally:
            reader.cancel()
            stopping.cancel()

    async def _listen(self) -> None:
        try:
            await self._take_source()
            self.inbox.close()
            while True:
                await _receive(self.socket, None)
        except Exception as error:
            self.failure = as_refusal(error)
            self.visit.seat.leave()
            self.inbox.close()

    async def _take_source(self) -> None:
        service, inbox, hears = self.visit.service, self.inbox, self.tag.hears
        settings, bytes_a_second = service.settings, 2 * self.opening.rate
        seconds = min(settings.max_seconds, settings.max_megabytes * 2**20 / bytes_a_second)
        room = seconds * bytes_a_second if hears else settings.max_characters
        while not service.stopping.is_set():
            message = await _receive(self.socket, settings.idle_seconds)
            if isinstance(message, str):
                note = checked(_NOTE, json_fields(message))
                if note.type == "end":
                    return
                message = note.text
            if isinstance(message, bytes) != hears:
                raise Refusal(f"{self.tag} takes {'binary' if hears else 'text'} messages", "invalid_input")
            if inbox.sent + len(message) - (0 if self.keeps_all else inbox.taken) > room:
                limit = f"{seconds:.0f} s" if hears else f"{room} characters"
                raise Refusal(f"more than {limit} are waiting for an answer", "too_long", status=413)
            inbox.put(message)
            service.metrics.heard.inc(hears * len(message) / bytes_a_second)

    def _answer(self) -> None:
        stream, warm = self._stream(), self.visit.service.warm
        self.keeps_all = isinstance(stream.policy, WaitForEnd)
        if not (self.keeps_all or self.tag in warm):
            stream.warm_up()
            warm.add(self.tag)
        self._send({"type": "ready", "tag": str(self.tag), "policy": str(stream.policy), "rate": replies.PCM_RATE})
        for event in stream:
            self._send({"type": "event", **event.to_dict()})
            if event.audio:
                self._send(replies.encoded(event.audio, "pcm"))

    def _stream(self) -> Stream:
        opening, source = self.opening, pcm_chunks(cast(Any, self.inbox)) if self.tag.hears else self.inbox.texts()
        voice = self.visit.voice(opening.voice_base64 or opening.voice)
        options = {"rate": opening.rate, "policy": opening.policy, "latency": opening.latency, "voice": voice}
        return self.visit.model.stream(self.tag, source, **options, **decoding_options(opening))

    def _send(self, message: dict[str, Any] | bytes) -> None:
        self.visit.seat.check()
        if isinstance(message, bytes):
            anyio.from_thread.run(self.socket.send_bytes, message)
        else:
            anyio.from_thread.run(self.socket.send_json, message)
