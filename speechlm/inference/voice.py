"""Choosing a voice prompt from a recording."""

import numpy as np

from speechlm.audio import Audio, AudioSource, Tape
from speechlm.inference.activity import FRAME_SECONDS, RATE, Activity, detect

_MARGIN = 3  # frames of each pause that are kept, so that words are not run together
_NOISE_FRAMES = 63  # the quietest frame within a second on either side is taken as the background
_CLIPPED = 0.98
_NEAR, _FARTHEST = 4.0, 30.0  # seconds searched on each side of a short stretch, and within a long one
_ENOUGH = 0.75  # of a prompt's length
_SAME_PITCH = 1.2


def clearest(audio: Audio, activity: Activity, seconds: float) -> Audio | None:
    """The `seconds` of speech that stand out most from their background, pauses shortened. None with no speech."""
    speech = np.zeros(len(activity.level), bool)
    for start, end in activity.spans():
        speech[max(0, start - _MARGIN) : end + _MARGIN] = True
    frames = np.flatnonzero(speech)
    if not (len(frames) and seconds):
        return None
    decibels = 20 * np.log10(activity.level + 1e-5)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(decibels, _NOISE_FRAMES // 2, "edge"), _NOISE_FRAMES)
    clarity = activity.probability * np.minimum(decibels - around.min(1), 40) - 40 * (activity.peak > _CLIPPED)
    count = min(len(frames), int(np.ceil(seconds / FRAME_SECONDS)))
    # A window that reaches across a pause may join two speakers, so each gap counts against it.
    gaps = np.diff(frames, prepend=frames[0]) > 1
    first = int(np.convolve(clarity[frames] - 100 * gaps, np.ones(count), "valid").argmax())
    parts = [audio.cut(f * FRAME_SECONDS, (f + 1) * FRAME_SECONDS).samples for f in frames[first : first + count]]
    return Audio(np.concatenate(parts), audio.rate)


class Voices:
    """A prompt for each stretch of a recording, asked for in order, so that each speaker keeps their own voice."""

    def __init__(self, source: AudioSource, rate: int, seconds: float) -> None:
        self._tape, self._seconds = Tape(source, rate), seconds
        self._last: Audio | None = None

    def at(self, start: float, end: float) -> Audio | None:
        """The stretch's own speech. If that is short, what lies near it and has the same pitch is added."""
        self._tape.forget(start - _NEAR)
        end = min(end, start + _FARTHEST)
        own = self._clearest(start, end)
        parts = [own] if own else []
        for span in ((start - _NEAR, start), (end, end + _NEAR)):
            if sum(part.seconds for part in parts) >= _ENOUGH * self._seconds:
                break
            if (near := self._clearest(*span)) and not (parts and differ(parts[0], near, _SAME_PITCH)):
                parts.append(near)
        if parts:
            self._last = Audio(np.concatenate([part.samples for part in parts]), self._tape.rate).cut(0, self._seconds)
        return self._last

    def _clearest(self, start: float, end: float) -> Audio | None:
        audio = self._tape.cut(start, end)
        return clearest(audio, detect(audio.resample(RATE)), self._seconds) if len(audio.samples) else None


def differ(one: Audio, other: Audio, ratio: float) -> bool:
    """Whether the pitch of one is more than `ratio` times that of the other."""
    pitches = _pitch(one), _pitch(other)
    return all(pitches) and max(pitches) > ratio * min(pitches)


def _pitch(audio: Audio) -> float:
    """The median over loud, periodic frames, by autocorrelation; 0 if there are none."""
    size, shortest, longest = audio.rate // 20, audio.rate // 400, audio.rate // 65
    frames = audio.samples[: len(audio.samples) // size * size].reshape(-1, size)
    if not len(frames):
        return 0.0
    likeness = np.fft.irfft(np.abs(np.fft.rfft(frames - frames.mean(1, keepdims=True), 2 * size)) ** 2)
    energy, periods = likeness[:, 0], likeness[:, shortest:longest]
    voiced = (periods.max(1) > 0.5 * energy) & (energy > 0.2 * energy.mean())
    return float(np.median(audio.rate / (shortest + periods[voiced].argmax(1)))) if voiced.any() else 0.0
