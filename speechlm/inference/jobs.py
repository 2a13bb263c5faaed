"""One input as the pieces that an engine takes, and their segments joined into one result."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from speechlm.audio import Audio, AudioSource, read_audio, rereadable
from speechlm.audio.reading import source_name
from speechlm.errors import AudioError, InputError
from speechlm.inference.activity import detect
from speechlm.inference.engine import Engine, Piece
from speechlm.inference.results import Alternative, Problem, Result, Segment
from speechlm.inference.segmentation import segment
from speechlm.inference.voice import clearest
from speechlm.languages import UNSPACED
from speechlm.storage.files import decode_text, read_text
from speechlm.tasks import Tag
from speechlm.text.normalize import EMOJI, clean, has_words
from speechlm.text.sentences import split_sentences
from speechlm.text.spoken import spoken

_RATE = 16_000
_SENTENCE_PAUSE, _LINE_PAUSE, _LONGEST_PAUSE = 0.1, 0.3, 1.0  # seconds added between spoken segments


@dataclass(eq=False)
class Slot:
    """A place in the result. One with no piece needs no engine, and has its segment from the start."""

    piece: Piece | None
    segment: Segment | None = None
    start: float | None = None
    end: float | None = None
    line: int = 0


@dataclass(eq=False)
class Job:
    slots: list[Slot]
    lines: int = 1
    seconds: float = 0.0
    warnings: list[Problem] = field(default_factory=list)


def voice_prompt(source: AudioSource, engine: Engine) -> Audio:
    source = rereadable(source)
    activity = detect(read_audio(source, _RATE))
    prompt = clearest(read_audio(source, engine.sample_rate), activity, engine.voice_seconds)
    if prompt is None:
        raise AudioError(f"{source_name(source)} has no speech to take a voice from")
    return prompt


def speech_job(source: AudioSource, tag: Tag, engine: Engine, voice: Audio | None) -> Job:
    source = rereadable(source)
    audio = read_audio(source, _RATE)
    activity = detect(audio)
    spans = segment(activity, audio.seconds, engine.limits(tag))
    if not spans:
        return Job([], seconds=audio.seconds, warnings=[Problem("no-speech", "no speech was found")])
    if tag.speaks and not tag.converts_voice and voice is None:
        voice = clearest(read_audio(source, engine.sample_rate), activity, engine.voice_seconds)
    slots = [
        Slot(Piece(audio.cut(*span), voice=voice, doubtful=activity.doubtful(*span)), None, *span) for span in spans
    ]
    return Job(slots, seconds=audio.seconds)


def text_job(source: Any, tag: Tag, engine: Engine, voice: Audio | None) -> Job:
    """Each line is answered by itself, so that a translated file lines up with its source."""
    lines = _text(source).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n")
    language, limit, translates = tag.source or "", engine.limits(tag).characters, "MT" in tag.tasks
    slots = []
    for number, line in enumerate(lines):
        words = clean(line) if translates else spoken(clean(line), language)
        for sentence in split_sentences(words, limit):
            if has_words(sentence):
                slots.append(Slot(Piece(sentence, voice=voice), line=number))
            elif translates:  # "42" and "---" are their own translation
                slots.append(Slot(None, Segment(sentence, translation=sentence), line=number))
        if translates and (emoji := " ".join(EMOJI.findall(line))):
            slots.append(Slot(None, Segment(emoji, translation=emoji), line=number))
    return Job(slots, len(lines))


def _text(source: Any) -> str:
    if isinstance(source, os.PathLike):
        return read_text(source)
    text = source.read() if hasattr(source, "read") else source
    if isinstance(text, bytes):
        return decode_text(text, str(getattr(source, "name", "the input")))
    if not isinstance(text, str):
        raise InputError(f"this task takes text, as a str, bytes, a file object or a Path, not a {type(text).__name__}")
    return text


def finish(job: Job, tag: Tag, chain: Tag, engine: Engine, nbest: int) -> Result:
    segments = [
        slot.segment if slot.start is None or slot.end is None else slot.segment.placed(slot.start, slot.end)
        for slot in job.slots
        if slot.segment
    ]
    audio = None
    if tag.speaks:
        audio, segments = _joined_audio(job, segments, tag, engine.sample_rate)

    def joined(texts: list[str | None], language: str | None) -> str:
        lines: list[list[str]] = [[] for _ in range(job.lines)]
        for slot, text in zip(job.slots, texts, strict=True):
            lines[slot.line] += [text] if text else []
        return "\n".join(("" if language in UNSPACED else " ").join(line) for line in lines)

    roles = chain.roles_for(tag)
    language = tag.target or tag.source
    return Result(
        tag=str(tag),
        chain=str(chain),
        text=joined([s.text for s in segments], language),
        transcript=joined([s.transcript for s in segments], tag.source) if "transcript" in roles else None,
        translation=joined([s.translation for s in segments], language) if "translation" in roles else None,
        audio=audio,
        segments=tuple(segments),
        alternatives=tuple(
            Alternative(joined(list(texts), language), score) for texts, score in _best_combinations(segments, nbest)
        ),
        warnings=(
            *job.warnings,
            *(_placed(p, s, slot, job) for slot, s in zip(job.slots, segments, strict=True) for p in s.warnings),
        ),
    )


def _placed(problem: Problem, segment: Segment, slot: Slot, job: Job) -> Problem:
    if len(job.slots) == 1:
        return problem
    place = f"line {slot.line + 1}" if slot.start is None else f"{segment.start:.1f} to {segment.end:.1f} s"
    return replace(problem, message=f"{place}: {problem.message}")


def _best_combinations(segments: list[Segment], count: int) -> list[tuple[list[str], float]]:
    """The best text, then those that differ from it in the one segment where that costs least."""
    if count == 1 or not segments:
        return []
    texts = [segment.text for segment in segments]
    total = sum(segment.alternatives[0].score for segment in segments if segment.alternatives)
    others = [
        (other.score - segment.alternatives[0].score, index, other.text)
        for index, segment in enumerate(segments)
        for other in segment.alternatives[1:]
    ]
    if len(segments) > 1:
        others.sort(reverse=True)
    return [
        (texts, total),
        *(([*texts[:i], text, *texts[i + 1 :]], total + cost) for cost, i, text in others[: count - 1]),
    ]


def _joined_audio(job: Job, segments: list[Segment], tag: Tag, rate: int) -> tuple[Audio, list[Segment]]:
    """Voice conversion keeps the source's timeline. Other speech follows on, with the source's pauses shortened."""
    parts, placed, position = [np.zeros(0, np.float32)], [], 0
    before: Slot | None = None
    for slot, item in zip(job.slots, segments, strict=True):
        if item.audio is None:
            placed.append(item)
            continue
        sound = item.audio.at_speech_level()
        if slot.start is not None and slot.end is not None and tag.converts_voice:
            pause, sound = slot.start - position / rate, sound.cut(0, slot.end - slot.start)
        elif before is None:
            pause = 0
        elif slot.start is not None and before.end is not None:
            pause = min(slot.start - before.end, _LONGEST_PAUSE)
        else:
            pause = _SENTENCE_PAUSE if slot.line == before.line else _LINE_PAUSE
        parts += [np.zeros(max(0, round(pause * rate)), np.float32), sound.samples]
        position += len(parts[-2]) + len(parts[-1])
        if slot.start is None:
            item = replace(item, start=round(position / rate - sound.seconds, 3), end=round(position / rate, 3))
        placed.append(replace(item, audio=sound))
        before = slot
    if tag.converts_voice:
        parts.append(np.zeros(max(0, round(job.seconds * rate) - position), np.float32))
    return Audio(np.concatenate(parts), rate), placed
