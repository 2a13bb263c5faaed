"""One stream: chunks go in, pass through its stages, and events come out. The model keeps none of its state."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import regex

from speechlm.audio import Audio, AudioSource, rereadable
from speechlm.audio.reading import RATES
from speechlm.audio.waveform import Resampler
from speechlm.errors import InputError, OptionError
from speechlm.inference import jobs
from speechlm.inference.activity import RATE
from speechlm.inference.engine import Piece
from speechlm.inference.live import sources
from speechlm.inference.live.events import Event
from speechlm.inference.live.hearing import Hearing
from speechlm.inference.live.policies import LocalAgreement, Policy, WaitForEnd
from speechlm.inference.live.route import plan
from speechlm.inference.live.sources import Chunk
from speechlm.inference.live.speaker import CurrentVoice, Speaker, faded
from speechlm.inference.live.translator import Translator
from speechlm.inference.results import Segment
from speechlm.inference.words import split_words
from speechlm.languages import UNSPACED
from speechlm.tasks import Tag

if TYPE_CHECKING:
    from speechlm.inference.pipeline import SpeechLM

_LINE_END = regex.compile(r"\r\n?|\n")


class Stream:
    """Give it chunks with `push` and `finish`, or give it a `source` and iterate over it.

    A chunk is mono samples at `rate`, or whole words of text. `policy` is a name, with settings if any, or a
    `Policy`; `latency` picks its preset. `voice` and the other keywords are those of `run`.
    """

    def __init__(
        self,
        model: "SpeechLM",
        tag: str | Tag,
        source: Any = None,
        *,
        rate: int = RATE,
        policy: str | Policy | None = None,
        latency: str = "medium",
        voice: AudioSource | None = None,
        **options: Any,
    ) -> None:
        if not (isinstance(rate, int | np.integer) and int(rate) in RATES):
            raise OptionError(f"rate must be a whole number from {RATES[0]} to {RATES[-1]}, not {rate!r}")
        self._model, self._source, self.rate = model, source, int(rate)
        self._run_options = {**options, "voice": None if voice is None else rereadable(voice)}
        self._call = call = model.checked_call(tag, **self._run_options)
        if call.options.prefix or call.options.nbest > 1:
            raise OptionError("a stream writes one text from its start, so it takes no prefix and no nbest")
        with call.turn():
            self._route = route = plan(call, policy, latency)
        engine = call.engine
        self.tag, self.policy, self._voice = call.tag, route.policy, CurrentVoice(engine, call.voice)
        # A transcript on its way to translation has a policy of its own.
        transcribing = LocalAgreement(self.policy.chunk, self.policy.pause) if route.translate else self.policy
        self._hearing = route.listen and Hearing(self._ask, route.listen, transcribing, engine.limits(route.listen))
        self._translator = route.translate and Translator(
            self._ask, route.translate, self.policy, engine.limits(route.translate)
        )
        self._speaker = route.speak and Speaker(
            self._ask, route.speak, engine.limits(route.speak).characters, self._voice
        )
        self._resampler = Resampler(RATE)
        self._waiting: list[Any] = []  # chunks that no stage has seen
        self._read = self._answered = self._chunks = 0  # samples or words, twice; and chunks
        self._finished = False
        self._shown = Event()  # the last event

    @property
    def time(self) -> float:
        """How much of the source has been read: seconds, or words of a text."""
        return self._read / self.rate if self.tag.hears else self._read

    def push(self, chunk: Chunk) -> list[Event]:
        return list(self.feed(chunk))

    def finish(self, chunk: Chunk | None = None) -> list[Event]:
        """End the source, after one more chunk if there is one. The last event is final."""
        return list(self.feed(chunk, last=True))

    def feed(self, chunk: Chunk | None, *, last: bool = False) -> Iterator[Event]:
        """`push` or `finish`, giving each event as soon as it is ready. The iterator must be used up."""
        if self._finished:
            raise InputError("the stream has finished; start a new one")
        if chunk is not None:
            self._take(chunk)
        self._finished = last
        # A first chunk waits for a second, since it may be the whole input.
        whole = self._chunks <= 1 or isinstance(self.policy, WaitForEnd)
        due = not self.tag.hears or self._read - self._answered >= round(self.policy.chunk * self.rate)
        if whole:
            return iter([self._all_at_once()] if last else [])
        return self._events(last=last) if last or (due and self._waiting) else iter([])

    def __iter__(self) -> Iterator[Event]:
        return self.read(self._source)

    def read(self, source: Any) -> Iterator[Event]:
        """Feed it all of a file, a text, or an iterable of chunks."""
        for chunk, last in self._chunks_of(source):
            yield from self.feed(chunk, last=last)

    def warm_up(self) -> None:
        """Load every part now, and not when the first words are waiting for it."""
        route, hum = self._route, Audio(np.sin(np.arange(RATE, dtype=np.float32) / 10), RATE)
        if isinstance(self.policy, WaitForEnd):
            self._ask(self.tag, Piece(hum if self.tag.hears else "Hello", partial=True))
        if route.listen:
            self._ask(route.listen, Piece(hum, partial=True))
        if route.translate:
            self._ask(route.translate, Piece("Hello", partial=True, attend=self.policy.attends))
        if route.speak:
            self._ask(route.speak, Piece("Hello", voice=hum, partial=True))

    def _chunks_of(self, source: Any) -> Iterable[tuple[Chunk | None, bool]]:
        if source is None:
            raise InputError("this stream has no source to iterate over; give it one, or use push and finish")
        if isinstance(source, sources.Backlog):
            return source
        if not self.tag.hears:
            return self._typed(source)
        if _is_recording(source):
            self.rate = RATE
            return _marking_last(sources.file_chunks(source, RATE, self.policy.chunk))
        if not isinstance(source, Iterable) or hasattr(source, "__array__"):
            raise InputError("a stream's source is a file, (array, rate), or an iterable of chunks")
        return _marking_last(source) if isinstance(source, list | tuple) else sources.Backlog(source, self.rate)

    def _typed(self, source: Any) -> Iterator[tuple[Chunk | None, bool]]:
        if isinstance(source, os.PathLike | bytes) or hasattr(source, "read"):
            source = jobs.source_text(source)
        if not isinstance(source, Iterable):
            raise InputError(f"{self.tag} takes text, a Path or an iterable of words, not a {type(source).__name__}")
        for chunk in sources.word_chunks(source) if isinstance(source, str) else source:
            yield chunk, False
        yield None, True

    def _take(self, chunk: Any) -> None:
        if self.tag.hears:
            chunk = sources.as_samples(chunk)
            self._read += len(chunk)
        elif isinstance(chunk, str):
            self._read += len(split_words(chunk, self.tag.source or ""))
            if self._chunks and chunk and not chunk[0].isspace() and self.tag.source not in UNSPACED:
                chunk = f" {chunk}"
        else:
            raise InputError(f"{self.tag} takes chunks of text, not a {type(chunk).__name__}")
        if len(chunk):
            self._waiting.append(chunk)
            self._chunks += 1

    def _all_at_once(self) -> Event:
        chunks, self._waiting = self._waiting, []
        if not chunks:
            return Event(closes=True, final=True)
        source = Audio(sources.joined(chunks), self.rate) if self.tag.hears else "".join(chunks)
        result = self._model.run(self.tag, source, **self._run_options)
        audio = result.audio if result.audio and len(result.audio.samples) else None
        said = result.text if audio else ""
        return Event(result.text, "", result.transcript, audio, said, self.time, True, True, result.warnings)

    def _events(self, *, last: bool) -> Iterator[Event]:
        chunks, self._waiting, self._answered = self._waiting, [], self._read
        for event in self._heard(chunks, last=last) if self.tag.hears else self._translated(chunks, last=last):
            before, self._shown = self._shown, event
            if (
                event.committed
                or event.closes
                or (event.tentative, event.transcript) != (before.tentative, before.transcript)
            ):
                yield replace(event, time=self.time)
            for speech in self._speaker.say(event, self.time if self.tag.hears else None) if self._speaker else ():
                yield replace(speech, tentative=event.tentative, transcript=event.transcript, time=self.time)
        if last:
            yield Event(time=self.time, closes=True, final=True)

    def _heard(self, chunks: list[Any], *, last: bool) -> Iterator[Event]:
        assert self._hearing
        samples = [self._resampler.push(Audio(sources.joined(chunks), self.rate))]
        samples += [self._resampler.flush()] if last else []
        for heard in self._hearing.hear(sources.joined(samples), last=last):
            event = heard.event
            self._voice.hear(heard.window, closes=event.closes)
            if not self._translator:
                yield replace(event, audio=faded(event.audio.at_speech_level())) if event.audio else event
                continue
            warnings = event.warnings
            for written in self._translator.read(event.committed, event.tentative, heard.ages, closes=event.closes):
                yield replace(written, warnings=(*warnings, *written.warnings))
                warnings = ()

    def _translated(self, chunks: list[str], *, last: bool) -> Iterator[Event]:
        """Each line is answered by itself, as in `run`."""
        assert self._translator
        *lines, rest = _LINE_END.split("".join(chunks))
        for line in lines:
            yield from self._translator.read(line, closes=True)
            yield Event(self._translator.break_line(), closes=True)
        if rest.strip() or last:
            yield from self._translator.read(rest, closes=last)

    def _ask(self, tag: Tag, piece: Piece) -> Segment:
        if tag.speaks and tag.hears:
            assert isinstance(piece.source, Audio)
            self._voice.hear(piece.source, closes=True)
            piece = replace(piece, voice=self._voice.now())
        options = self._call.options if tag.translates else replace(self._call.options, terms=None)
        with self._call.turn():
            return self._call.engine.answer(tag, [piece], options)[0]


def _is_recording(source: Any) -> bool:
    with_rate = isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Real)
    return with_rate or hasattr(source, "read") or isinstance(source, str | bytes | os.PathLike | Audio | Mapping)


def _marking_last(chunks: Iterable[Chunk]) -> Iterator[tuple[Chunk | None, bool]]:
    held = None
    for chunk in chunks:
        if held is not None:
            yield held, False
        held = chunk
    yield held, True
