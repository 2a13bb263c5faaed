"""What all requests share, and one request's use of it."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Request

from speechlm.audio import FORMATS, Audio, AudioSource, read_blocks
from speechlm.audio.reading import Buffer
from speechlm.errors import AudioError, OptionError, cause
from speechlm.inference import jobs
from speechlm.inference.activity import RATE
from speechlm.inference.engine import Engine
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.results import Result
from speechlm.serve.batching import Batcher, Seat
from speechlm.serve.catalog import Catalog
from speechlm.serve.errors import Refusal
from speechlm.serve.forms import read_fields
from speechlm.serve.metrics import Metrics
from speechlm.serve.settings import Settings
from speechlm.tasks import Tag

_OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse"


class Service:
    def __init__(self, engine: Engine, settings: Settings, name: str) -> None:
        self.settings, self.name = settings, name
        self.catalog, self.metrics = Catalog(engine), Metrics()
        self.voices = _read_voices(settings.voices, engine) if settings.voices else {}
        self.batcher = Batcher(engine, settings.batch_size, self.metrics)
        self.stopping = asyncio.Event()
        self.sockets: set[object] = set()  # those of live streams
        self.warm: set[Tag] = set()  # that a live stream has loaded the parts for

    def check_running(self) -> None:
        if self.stopping.is_set():
            raise Refusal("the server is stopping", "stopping", status=503)

    @contextmanager
    def visit(self) -> Iterator["Visit"]:
        self.check_running()
        if len(self.batcher.seats) >= self.settings.max_requests:
            raise Refusal("the server's queue is full; try again shortly", "queue_full", status=429)
        seat = self.batcher.seat()
        try:
            yield Visit(self, seat, SpeechLM(seat))
        finally:
            seat.leave()
            self.batcher.seats.remove(seat)


@dataclass
class Visit:
    """Its methods block, so they are for the request's own thread."""

    service: Service
    seat: Seat
    model: SpeechLM
    fields: dict[str, Any] = field(default_factory=dict)

    def run(self, tag: Tag, source: Any, **options: Any) -> Result:
        return self.model.run(tag, source, batch_size=self.service.settings.batch_size, **options)

    def sound(self, data: bytes, name: str) -> "Recording":
        """It is decoded only as far as the limit, and damage is found before any work."""
        recording, limit = Recording(data, f"the {name}"), self.service.settings.max_seconds
        try:
            for block in read_blocks(recording, RATE):
                self.seat.check()
                recording.seconds += block.seconds
                if round(recording.seconds, 3) > limit:
                    raise Refusal(f"the {name} is over the limit of {limit:g} s", "too_long", status=413, param=name)
        except AudioError as error:
            raise Refusal(str(error), "invalid_audio", param=name) from None
        self.service.metrics.heard.inc(recording.seconds)
        return recording

    def text(self, text: str, name: str) -> str:
        if len(text) > (limit := self.service.settings.max_characters):
            message = f"the {name} has {len(text)} characters; the limit is {limit}"
            raise Refusal(message, "too_long", status=413, param=name)
        return text

    def voice(self, voice: str | bytes | None) -> AudioSource | None:
        """An upload, or a name. OpenAI's names stand for the model's own voice unless a recording has taken them."""
        if isinstance(voice, bytes):
            return self.sound(voice, "voice")
        voices, name = self.service.voices, (voice or "default").lower()
        if name not in (*voices, "default", *_OPENAI_VOICES.split()):
            message = f"there is no such voice; the voices are {', '.join(dict.fromkeys(['default', *voices]))}"
            raise Refusal(message, "unknown_voice", param="voice")
        return voices.get(name)


class Recording(Buffer):
    """An upload, with its length once it has been decoded."""

    seconds = 0.0


def _read_voices(folder: Path, engine: Engine) -> dict[str, Audio]:
    try:
        paths = [p for p in sorted(folder.iterdir()) if p.suffix.lower()[1:] in FORMATS and p.name[0] != "."]
    except OSError as error:
        raise OptionError(f"cannot read the folder of voices {folder}: {cause(error)}") from error
    if not paths:
        raise OptionError(f"{folder} has no recordings; a voice is a file that ends in .{', .'.join(FORMATS)}")
    if len({path.stem.lower() for path in paths}) < len(paths):
        raise OptionError(f"two recordings in {folder} have the same name, so a request could not tell them apart")
    return {path.stem.lower(): jobs.voice_prompt(path, engine) for path in paths}


async def _visit(request: Request) -> AsyncIterator[Visit]:
    """A place in the queue comes before the body is read, so that the queue also bounds memory."""
    service: Service = request.app.state.service

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        visit.seat.leave()

    with service.visit() as visit:
        visit.fields = await read_fields(request, service.settings)
        watcher = asyncio.create_task(watch())
        try:
            yield visit
        finally:
            watcher.cancel()


Admitted = Annotated[Visit, Depends(_visit)]
