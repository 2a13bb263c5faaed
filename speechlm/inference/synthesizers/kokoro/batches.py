"""Many sentences through Kokoro at once: batched by phonemes to find their lengths, then by frames to make sound.

The host waits for the device a few times a batch, and never for a single sentence.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from speechlm.audio.waveform import Samples
from speechlm.inference.synthesizers.kokoro.layers import Graph
from speechlm.inference.synthesizers.kokoro.prosody import Intonation, Reader
from speechlm.inference.synthesizers.kokoro.vocoder import FRAME, Vocoder
from speechlm.runtime import Runtime

_WINDOW = 1024  # sentences sorted together
_CPU_PHONEMES = 1024
_GPU_FRAMES, _BYTES_A_FRAME = 16384, 1 << 20  # 7 minutes of sound; a frame's activations take a third of this
_ROUND = 8  # frames; kernels are planned anew for each shape


def batches(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Indices, longest first, in groups that pad to at most `budget` positions."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        count = max(1, budget // lengths[order[0]])
        yield order[:count]
        order = order[count:]


def _padded(rows: Sequence[Sequence[int] | NDArray[np.int64]], multiple: int = 1) -> tuple[Tensor, Tensor]:
    lengths = [len(row) for row in rows]
    table = np.zeros((len(rows), -(-max(lengths) // multiple) * multiple), np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return torch.from_numpy(table), torch.tensor(lengths)


class Network:
    def __init__(self, weights: Path, runtime: Runtime) -> None:
        graph, self.device = Graph(weights), runtime.device
        self.reader, self.intonation = Reader(graph).to(self.device).eval(), Intonation(graph).to(self.device).eval()
        self.vocoder = Vocoder(graph, runtime.dtype).to(self.device)
        self.phoneme_budget, self.frame_budget = _CPU_PHONEMES, 1  # one sentence already fills a CPU's caches
        if self.device.type == "cuda":
            memory = torch.cuda.get_device_properties(self.device).total_memory
            self.phoneme_budget = self.frame_budget = min(_GPU_FRAMES, memory // _BYTES_A_FRAME)

    def speak(self, sentences: Sequence[list[int]], styles: Sequence[NDArray[np.float32]]) -> Iterator[Samples]:
        for start in range(0, len(sentences), _WINDOW):
            yield from self._window(sentences[start : start + _WINDOW], np.stack(styles[start : start + _WINDOW]))

    @torch.inference_mode()
    def _window(self, sentences: Sequence[list[int]], styles: NDArray[np.float32]) -> list[Samples]:
        timbre, delivery = torch.from_numpy(styles).to(self.device).chunk(2, dim=1)
        content, manner, places = self._read(sentences, delivery)
        sounds: dict[int, Samples] = {}
        for rows in batches([len(place) for place in places], self.frame_budget):
            index, frames = _padded([places[row] for row in rows], _ROUND)
            index = index.to(self.device)
            pitch, energy = self.intonation(manner[index], frames, delivery[rows])
            waves = self.vocoder(content[index], pitch, energy, timbre[rows], frames.to(self.device)).cpu().numpy()
            sounds |= {row: wave[: len(places[row]) * FRAME] for row, wave in zip(rows, waves, strict=True)}
        return [sounds[row] for row in range(len(sentences))]

    def _read(self, sentences: Sequence[list[int]], delivery: Tensor) -> tuple[Tensor, Tensor, list[NDArray[np.int64]]]:
        """Two tables with a line for each phoneme, and for each sentence the line of each of its frames."""
        contents, manners, places, first = [], [], {}, 0
        for rows in batches([len(ids) for ids in sentences], self.phoneme_budget):
            ids, lengths = _padded([sentences[row] for row in rows])
            content, manner, frames = self.reader(ids.to(self.device), lengths, delivery[rows])
            contents.append(content.flatten(0, 1))
            manners.append(manner.flatten(0, 1))
            for row, counts in zip(rows, frames.cpu().numpy(), strict=True):
                length = len(sentences[row])
                places[row] = np.arange(first, first + length).repeat(counts[:length])
                first += len(counts)
        return torch.cat(contents), torch.cat(manners), [places[row] for row in range(len(sentences))]
