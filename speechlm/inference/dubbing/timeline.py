"""Laying speech on a recording's timeline. Nothing is ever cut off, and no two lines overlap."""

from dataclasses import replace

import numpy as np

from speechlm.audio import Samples, Tape
from speechlm.audio.writing import Write
from speechlm.inference.results import Problem, Segment

_EASY_PACE = 1.1  # up to here speech is hurried to end with its source; beyond, only when the pause runs out too
_UNNOTICED = 0.05  # seconds of overrun


class Timeline:
    def __init__(
        self, write: Write, rate: int, seconds: float, fastest: float, original: Tape | None, level: float
    ) -> None:
        """`original` is mixed in at `level`."""
        self._write, self._rate, self._seconds, self._fastest = write, rate, seconds, fastest
        self._original, self._level = original, level
        self._position = 0

    def place(self, line: Segment, until: float) -> Segment:
        """Write the line's speech at its start, or when the last one is over. It should end by `until`."""
        if not line.audio:
            return line
        assert line.start is not None and line.end is not None
        self._wait(line.start)
        now, length = self._position / self._rate, line.audio.seconds
        own, room = (length / max(end - now, 1e-3) for end in (line.end, until))
        pace = min(max(1, min(own, _EASY_PACE), room), self._fastest)
        sound = line.audio.at_pace(pace).resample(self._rate).at_speech_level()
        self._mix(sound.samples)
        if (over := now + sound.seconds - until) <= _UNNOTICED:
            return replace(line, audio=sound)
        effect = "the next line starts" if until < self._seconds else "the dub ends"
        problem = Problem("overrun", f"the speech does not fit, so {effect} {over:.1f} s late")
        return replace(line, audio=sound, warnings=(*line.warnings, problem))

    def finish(self) -> None:
        self._wait(self._seconds)

    def _wait(self, until: float) -> None:
        while (count := round(until * self._rate) - self._position) > 0:
            self._mix(np.zeros(min(count, self._rate), np.float32))

    def _mix(self, samples: Samples) -> None:
        start, self._position = self._position / self._rate, self._position + len(samples)
        if self._original:
            self._original.forget(start)
            under = self._original.cut(start, self._position / self._rate).samples
            mixed = samples + self._level * np.pad(under, (0, len(samples) - len(under)))
            samples = (mixed / (1 + self._level)).astype(np.float32)
        self._write(samples)
