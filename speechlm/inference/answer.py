"""The segments of one input, joined as they come."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from speechlm.audio import Audio, Samples
from speechlm.audio.writing import Write
from speechlm.errors import InputError
from speechlm.inference.jobs import Call, Job, Slot, job_of
from speechlm.inference.results import Alternative, Problem, Result, Segment, best_combinations
from speechlm.inference.words import join_words

_SENTENCE_PAUSE, _LINE_PAUSE, _LONGEST_PAUSE = 0.1, 0.3, 1.0  # seconds added between spoken segments


class Answer:
    """It reads `items` up to their first job, and must be finished with before the next answer is begun."""

    def __init__(self, call: Call, items: Iterator[Slot | Job]) -> None:
        first = next(items)
        self.failed = bool(job_of(first).error)  # before its first segment
        self._call, self._items = call, chain([first], items)
        self._job: Job | None = None
        self._segments: list[Segment] = []  # without their sound
        self._lines: list[int] = []
        self._position = 0  # samples written
        self._spoken: Slot | None = None  # the last slot that had sound

    def segments(self, write: Write = lambda _: None) -> Iterator[Segment]:
        """Yield each as it is finished, having handed `write` what it adds to the sound. Then raise any error."""
        yield from self._joined(write)
        if self._job and self._job.error:
            raise self._job.error

    def skip(self) -> bool:
        """Pass over what is left of it. Returns whether more can follow, which it cannot once the engine has failed."""
        for item in [] if self._job else self._items:
            if isinstance(item, Job):
                self._job = item
                break
            item.job.error = item.job.error or InputError("it was passed over")  # so that no more of it is read
        return self._job is not None

    def whole(self) -> Result | InputError:
        """The result with all its sound."""
        sounds: list[Samples] = [np.zeros(0, np.float32)]
        segments = tuple(self._joined(sounds.append))
        if self._job and self._job.error:
            return self._job.error
        audio = Audio(np.concatenate(sounds), self._call.engine.sample_rate) if self._call.tag.speaks else None
        return replace(self.result(), audio=audio, segments=segments)

    def result(self) -> Result:
        """What `segments` gave, without the sound."""
        assert self._job
        return joined(self._call, self._segments, self._lines, self._job.lines)

    def _joined(self, write: Write) -> Iterator[Segment]:
        while not self._job:
            item = next(self._items)
            if isinstance(item, Job):
                self._job = item
                if self._call.tag.converts_voice and not item.error:
                    self._pause(item.seconds - self._position / self._call.engine.sample_rate, write)
            elif item.segment and not item.job.error:
                segment = self._sounded(item, item.segment, write)
                self._segments.append(replace(segment, audio=None))
                self._lines.append(item.line)
                yield segment

    def _sounded(self, slot: Slot, segment: Segment, write: Write) -> Segment:
        """Voice conversion keeps the source's timeline. Other speech follows on, with the source's pauses shortened."""
        if segment.audio is None:
            return segment
        sound, before, self._spoken = segment.audio.at_speech_level(), self._spoken, slot
        start, end, last_end = segment.start, segment.end, before and before.segment and before.segment.end
        if start is not None and end is not None and self._call.tag.converts_voice:
            pause, sound = start - self._position / sound.rate, sound.cut(0, end - start)
        elif before is None:
            pause = 0
        elif start is not None and last_end:
            pause = min(max(start - last_end, _SENTENCE_PAUSE * bool(slot.job.sentences)), _LONGEST_PAUSE)
        else:
            pause = _SENTENCE_PAUSE if slot.line == before.line else _LINE_PAUSE
        self._pause(pause, write)
        write(sound.samples)
        self._position += len(sound.samples)
        if start is None:
            start, end = round(self._position / sound.rate - sound.seconds, 3), round(self._position / sound.rate, 3)
        return replace(segment, audio=sound, start=start, end=end)

    def _pause(self, seconds: float, write: Write) -> None:
        count = max(0, round(seconds * self._call.engine.sample_rate))
        write(np.broadcast_to(np.float32(0), count))
        self._position += count


def joined(call: Call, segments: list[Segment], numbers: list[int] | None = None, count: int = 1) -> Result:
    """A result with no sound. For text, `numbers` has the line of each segment, out of `count`."""
    tag, numbers = call.tag, numbers or [0] * len(segments)
    roles, language = call.chain.roles_for(tag), tag.target or tag.source

    def text(texts: Iterable[str | None], language: str | None) -> str:
        lines: list[list[str]] = [[] for _ in range(count)]
        for number, each in zip(numbers, texts, strict=True):
            lines[number] += [each] if each else []
        return "\n".join(join_words(line, language or "") for line in lines)

    def placed(problem: Problem, segment: Segment, number: int) -> Problem:
        place = f"{segment.start:.1f} to {segment.end:.1f} s" if tag.hears else f"line {number + 1}"
        return problem if len(segments) == 1 else replace(problem, message=f"{place}: {problem.message}")

    warnings = [placed(p, s, number) for s, number in zip(segments, numbers, strict=True) for p in s.warnings]
    if not segments and (tag.hears or tag.speaks):
        warnings = [Problem("no-speech", "no speech was found" if tag.hears else "the text has no words to speak")]
    return Result(
        tag=str(tag),
        chain=str(call.chain),
        text=text([s.text for s in segments], language),
        transcript=text([s.transcript for s in segments], tag.source) if "transcript" in roles else None,
        translation=text([s.translation for s in segments], language) if "translation" in roles else None,
        audio=None,
        segments=tuple(segments),
        alternatives=tuple(
            Alternative(text(texts, language), score)
            for texts, score in best_combinations(segments, call.options.nbest)
        ),
        warnings=tuple(warnings),
    )
