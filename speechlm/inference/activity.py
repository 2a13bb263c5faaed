"""Where in a recording there is speech, by Silero's detector."""

import importlib.util
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speechlm.audio import Audio, Samples, Tape
from speechlm.errors import ModelError

RATE = 16_000
FRAME = 512  # samples
FRAME_SECONDS = FRAME / RATE
_CONTEXT = 64  # samples of the frame before, which the detector also reads
_BLOCK = 256  # frames a call
_CERTAIN, _SURE, _POSSIBLE = 0.95, 0.5, 0.2
_LEAST_SURE_FRAMES = 2
_LEVEL, _MOST_GAIN = 0.1, 100


@dataclass(frozen=True, eq=False)
class Activity:
    """One value for each 32 ms frame."""

    probability: Samples
    level: Samples  # root mean square
    peak: Samples

    @classmethod
    def joined(cls, parts: Iterable["Activity"]) -> "Activity":
        rows = [np.stack([part.probability, part.level, part.peak]) for part in parts]
        return cls(*np.concatenate([np.zeros((3, 0), np.float32), *rows], axis=1))

    def after(self, frames: int) -> "Activity":
        return Activity(self.probability[frames:], self.level[frames:], self.peak[frames:])

    def spans(self) -> list[tuple[int, int]]:
        """Runs of frames that may be speech, and that somewhere surely are."""
        edges = np.flatnonzero(np.diff(self.probability > _POSSIBLE, prepend=False, append=False)).tolist()
        runs = zip(edges[::2], edges[1::2], strict=True)
        return [(a, b) for a, b in runs if (self.probability[a:b] > _SURE).sum() >= _LEAST_SURE_FRAMES]

    def doubtful(self, start: float, end: float) -> bool:
        """Music and noise can pass for speech, but seldom with certainty for long."""
        frames = self.probability[int(start / FRAME_SECONDS) : int(end / FRAME_SECONDS) + 1]
        return bool((frames > _CERTAIN).sum() < _LEAST_SURE_FRAMES)


@cache
def _detector() -> Any:
    import onnxruntime

    # Importing silero_vad would set torch to one thread for the whole process, so only its file is used.
    package = importlib.util.find_spec("silero_vad")
    if not (package and package.origin):
        raise ModelError("the speech detector is missing: pip install silero-vad")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    path = Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx"
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def detect(audio: Audio) -> Activity:
    """`audio` is at 16 kHz."""
    return Activity.joined(detect_blocks(audio))


def detect_blocks(audio: Audio | Tape) -> Iterator[Activity]:
    """The same a few seconds at a time."""
    hidden = cell = np.zeros((1, 1, 128), np.float32)
    for start in count(0, _BLOCK * FRAME):
        block = audio.cut(max(0, start - _CONTEXT) / RATE, (start + _BLOCK * FRAME) / RATE).samples
        if len(block) <= min(start, _CONTEXT):
            return
        block = np.pad(block - block.mean(), (0 if start else _CONTEXT, 0))
        block = np.pad(block, (0, (_CONTEXT - len(block)) % FRAME))
        frames = sliding_window_view(block, _CONTEXT + FRAME)[::FRAME]
        level = np.sqrt(np.mean(frames**2, axis=1))
        # The detector misses faint speech, so each block is brought to an ordinary level.
        gain = np.float32(_LEVEL / max(np.quantile(level, 0.95), _LEVEL / _MOST_GAIN))
        inputs = {"input": frames * gain, "h": hidden, "c": cell}
        probability, hidden, cell = _detector().run(["speech_probs", "hn", "cn"], inputs)
        yield Activity(probability.reshape(-1), level, np.abs(frames).max(1))
