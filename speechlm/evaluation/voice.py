"""Voice similarity and predicted MOS, from the packages of the `voice` extra."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from speechlm.audio import Audio, Samples
from speechlm.inference.activity import RATE

_WORST_SIMILARITY, _WORST_MOS = 0.0, 1.0  # Resemblyzer's embeddings have no negative components


class VoiceJudge:
    def __init__(self) -> None:
        """Raises `ImportError` without the extra."""
        from speechlm.storage.pretrained import quietly

        with _no_warnings(), quietly():
            import resemblyzer
            from speechmos import dnsmos

            self._encoder = resemblyzer.VoiceEncoder("cpu", verbose=False)
        self._trim: Any = resemblyzer.preprocess_wav
        self._dnsmos: Any = dnsmos

    def embed(self, audio: Audio | None) -> Samples | None:
        """A unit vector for the speaker, or None if nobody speaks."""
        if (samples := _samples(audio)) is None:
            return None
        with _no_warnings():
            speech = self._trim(samples)
            return self._encoder.embed_utterance(speech) if len(speech) else None

    def similarity(self, audio: Audio | None, speaker: Samples | None) -> float:
        if speaker is None or (made := self.embed(audio)) is None:
            return _WORST_SIMILARITY
        return float(made @ speaker)

    def mos(self, audio: Audio | None) -> float:
        if (samples := _samples(audio)) is None:
            return _WORST_MOS
        with _no_warnings():
            return max(float(self._dnsmos.run(samples, RATE)["ovrl_mos"]), _WORST_MOS)


def _samples(audio: Audio | None) -> Samples | None:
    """None for silence, and for less than the speech detector's smoothing needs."""
    if audio is None or audio.seconds < 0.1 or not audio.samples.any():
        return None
    return np.clip(audio.resample(RATE).samples, -1, 1)


@contextmanager
def _no_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
