"""Choosing a voice prompt from a recording."""

import numpy as np

from speechlm.audio import Audio
from speechlm.inference.activity import FRAME_SECONDS, Activity

_MARGIN = 3  # frames of each pause that are kept, so that words are not run together
_NOISE_FRAMES = 63  # the quietest frame within a second on either side is taken as the background
_CLIPPED = 0.98


def clearest(audio: Audio, activity: Activity, seconds: float) -> Audio | None:
    """The `seconds` of speech that stand out most from their background, pauses shortened. None with no speech."""
    speech = np.zeros(len(activity.level), bool)
    for start, end in activity.spans():
        speech[max(0, start - _MARGIN) : end + _MARGIN] = True
    frames = np.flatnonzero(speech)
    if not len(frames):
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
