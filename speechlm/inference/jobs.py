"""One input as the pieces that an engine takes, cut as they are asked for."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

from speechlm.audio import Audio, AudioSource, Tape, read_audio, rereadable
from speechlm.audio.reading import source_name, stated_seconds
from speechlm.errors import AudioError, InputError, OptionError, TagError
from speechlm.inference.activity import RATE, detect, detect_blocks
from speechlm.inference.engine import Engine, Piece
from speechlm.inference.options import Options
from speechlm.inference.regrouping import Sentences
from speechlm.inference.results import Segment
from speechlm.inference.segmentation import Clip, clips
from speechlm.inference.voice import Voices, clearest
from speechlm.storage.files import decode_text, read_text
from speechlm.tasks import Tag
from speechlm.text.normalize import EMOJI, clean, has_words
from speechlm.text.sentences import split_sentences
from speechlm.text.spoken import spoken


@dataclass(frozen=True)
class Call:
    """What is asked of every input."""

    engine: Engine
    tag: Tag
    chain: Tag
    options: Options
    voice: Audio | None
    turn: Callable[[], AbstractContextManager[object]]  # held while the engine works
    counts: bool = True  # progress is reported in segments

    def knows(self, *tags: Tag) -> bool:
        try:
            return all(self.engine.chain(tag, Options()) for tag in tags)
        except (TagError, OptionError):
            return False

    @cached_property
    def regroups(self) -> bool:
        """Whether the transcript of a recording can be cut into sentences, and those translated as text."""
        tag = self.tag
        if self.options.direct or tag.plain or not {"transcript", "translation"} <= set(self.chain.roles_for(tag)):
            return False
        speech = [Tag(("TTS",), tag.target)] * tag.speaks
        return self.knows(Tag(("ASR",), tag.source), Tag(("MT",), tag.source, tag.target), *speech)


@dataclass(eq=False)
class Slot:
    """A place in the result. It has a piece for as long as it waits for the engine."""

    job: "Job"
    piece: Piece | None
    segment: Segment | None = None  # of a sentence that waits, its transcript
    clip: Clip | None = None
    line: int = 0

    def fill(self, answer: Segment) -> None:
        if heard := self.segment:
            warnings = tuple(dict.fromkeys(heard.warnings + answer.warnings))
            answer = replace(answer, start=heard.start, end=heard.end, words=heard.words, warnings=warnings)
        self.segment, self.piece = answer.placed(self.clip.start, self.clip.end) if self.clip else answer, None


class Job:
    def __init__(self, call: Call, source: Any) -> None:
        self._call, self._source, self._prefix = call, source, call.options.prefix
        self._voices: Voices | None = None
        self._count, self._share = 0, 0.0  # the slots so far, and how far they reach: in seconds, or of the lines
        self._over = False
        self.lines, self.seconds = 1, 0.0
        self.long = False  # it takes several windows
        self.sentences: Sentences | None = None
        self.error: InputError | None = None

    def slots(self) -> Iterator[Slot]:
        """They stop early if `error` is set."""
        try:
            for slot in self._speech_slots() if self._call.tag.hears else self._text_slots():
                yield slot
                self._count += 1
                if self.error:
                    break
        except InputError as error:
            self.error = error
        self._over = True

    def prepare(self, slot: Slot) -> None:
        """Give each waiting slot in turn its voice, and the first one the prefix."""
        assert slot.piece
        voice, place = self._call.voice, slot.clip or slot.segment
        if self._voices and place:
            voice = self._voices.at(place.start or 0, place.end or 0)
        slot.piece, self._prefix = replace(slot.piece, prefix=self._prefix, voice=voice), ""

    def progress(self) -> tuple[int, int | None]:
        """The slots so far, and an estimate of them all."""
        if self._over:
            return self._count, self._count
        whole = self._stated_seconds if self._call.tag.hears else self.lines
        return self._count, max(self._count + 1, round(self._count * whole / self._share)) if whole else None

    @cached_property
    def _stated_seconds(self) -> float | None:
        return stated_seconds(self._source)

    def _speech_slots(self) -> Iterator[Slot]:
        call, tag, engine = self._call, self._call.tag, self._call.engine
        self._source = rereadable(self._source)
        tape = Tape(self._source, RATE)
        found = clips(tape, detect_blocks(tape), engine.limits(tag))
        first = list(islice(found, 2))
        if len(first) > 1 and call.regroups:
            limits = engine.limits(Tag(("MT",), tag.source, tag.target))
            self.sentences = Sentences(tag.source or "", limits.characters)
        if first and tag.speaks and not tag.converts_voice and call.voice is None:
            with call.turn():
                self._voices = Voices(self._source, engine.sample_rate, engine.voice_seconds)
        for clip in chain(first, found):
            self._share = clip.end
            yield Slot(self, Piece(clip.audio, doubtful=clip.doubtful), clip=clip)
        self.seconds = tape.seconds

    def _text_slots(self) -> Iterator[Slot]:
        """Each line is answered by itself, so that a translated file lines up with its source."""
        tag = self._call.tag
        lines = source_text(self._source).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
        language, limit, translates = tag.source or "", self._call.engine.limits(tag).characters, "MT" in tag.tasks
        self.lines = len(lines)
        for number, line in enumerate(lines):
            self._share = number + 1
            words = clean(line) if translates else spoken(clean(line), language)
            for sentence in split_sentences(words, limit):
                if has_words(sentence):
                    yield Slot(self, Piece(sentence), line=number)
                elif translates:  # "42" and "---" are their own translation
                    yield Slot(self, None, Segment(sentence, translation=sentence), line=number)
            if translates and (emoji := " ".join(EMOJI.findall(line))):
                yield Slot(self, None, Segment(emoji, translation=emoji), line=number)


def job_of(item: Slot | Job) -> Job:
    return item if isinstance(item, Job) else item.job


def voice_prompt(source: AudioSource, engine: Engine) -> Audio:
    source = rereadable(source)
    activity = detect(read_audio(source, RATE))
    prompt = clearest(read_audio(source, engine.sample_rate), activity, engine.voice_seconds)
    if prompt is None:
        raise AudioError(f"{source_name(source)} has no speech to take a voice from")
    return prompt


def source_text(source: Any) -> str:
    if isinstance(source, os.PathLike):
        return read_text(source)
    text = source.read() if hasattr(source, "read") else source
    if isinstance(text, bytes):
        return decode_text(text, str(getattr(source, "name", "the input")))
    if not isinstance(text, str):
        raise InputError(f"this task takes text, as a str, bytes, a file object or a Path, not a {type(text).__name__}")
    return text
