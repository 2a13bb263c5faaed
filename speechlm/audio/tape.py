"""A recording of any length, of which only a stretch is in memory."""

import numpy as np

from speechlm.audio.reading import AudioSource, read_blocks
from speechlm.audio.waveform import Audio


class Tape:
    """It decodes as far as it is asked to, and cannot go back before what it was told to forget."""

    def __init__(self, source: AudioSource, rate: int) -> None:
        self.rate = rate
        self._blocks = read_blocks(source, rate)
        self._held = np.zeros(0, np.float32)  # the samples from `_first` to `_read`
        self._first = self._read = 0

    @property
    def seconds(self) -> float:
        """Decoded so far."""
        return self._read / self.rate

    def forget(self, before: float) -> None:
        first = max(self._first, round(before * self.rate))
        self._held, self._first = self._held[first - self._first :], first

    def cut(self, start: float, end: float) -> Audio:
        """As `Audio.cut`, but a copy."""
        low, high = (max(0, round(time * self.rate) - self._first) for time in (start, end))
        parts = [self._held]
        while self._read < self._first + high and (block := next(self._blocks, None)):
            if self._read + len(block.samples) > self._first:
                parts.append(block.samples[max(0, self._first - self._read) :])
            self._read += len(block.samples)
        if len(parts) > 1:
            self._held = np.concatenate(parts)
        return Audio(self._held[low:high].copy(), self.rate)
