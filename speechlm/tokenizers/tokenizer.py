"""The speech tokenizer and its folder."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from speechlm.audio import Samples
from speechlm.errors import AudioError
from speechlm.kernels import ready
from speechlm.runtime import Runtime
from speechlm.storage.pretrained import load_pretrained, save_pretrained
from speechlm.storage.weights import as_half, load_module, write_state
from speechlm.tokenizers.codebook import Codebook
from speechlm.tokenizers.config import ENCODER_RATE, SAMPLE_RATE, TokenizerConfig
from speechlm.tokenizers.ctc import Spelling
from speechlm.tokenizers.encoders import Encoder, adapt, load_network
from speechlm.tokenizers.projection import Projection
from speechlm.tokenizers.whisper import WhisperEncoder

Units = NDArray[np.int64]

LEVEL = 0.06  # every waveform is scaled to this standard deviation
# Clips are padded to a whole number of these, and only clips of equal length share a batch. So no encoder needs
# a mask, and a clip's units do not depend on its neighbours.
_BLOCK_UNITS = 20
_BATCH_SECONDS = {"cpu": 20, "cuda": 600}


def at_model_level(audio: Tensor) -> Tensor:
    return audio / (audio.std(-1, keepdim=True) + 1e-5) * LEVEL


def equal_batches(
    clips: Sequence[Samples], lengths: Sequence[int], rate: int, device: torch.device
) -> Iterator[tuple[list[int], Tensor]]:
    """Each clip padded or cut to its length, at the model's level, among others of that length; and their indexes."""
    by_length = defaultdict(list)
    for index, length in enumerate(lengths):
        by_length[length].append(index)
    for length, indexes in by_length.items():
        size = max(1, _BATCH_SECONDS[device.type] * rate // length)
        for start in range(0, len(indexes), size):
            batch = indexes[start : start + size]
            audio = torch.stack([F.pad(torch.tensor(clips[i]), (0, length - len(clips[i]))) for i in batch])
            yield batch, at_model_level(audio.to(device))


@dataclass(frozen=True, eq=False)
class Tokenized:
    units: Units  # (time, levels)
    spelling: Spelling | None  # from the points before quantization, if there is a projection


class Quantizer(nn.Module):
    """The tokenizer's own weights: all that comes after the encoder."""

    def __init__(self, config: TokenizerConfig) -> None:
        super().__init__()
        self.projection = Projection(config.feature_width, config.projection) if config.projection else None
        self.codebook = Codebook(config.levels, config.size, config.point_width)

    def points(self, features: Tensor) -> Tensor:
        return self.projection(features) if self.projection else features

    def quantized(self, features: Tensor) -> Tensor:
        """The points that the units of (..., units, width) features stand for."""
        points = self.points(features.reshape(-1, *features.shape[-2:]))
        return self.codebook.decode(self.codebook.encode(points)).reshape(*features.shape[:-1], -1)


class SpeechTokenizer:
    def __init__(
        self, config: TokenizerConfig, quantizer: Quantizer, runtime: Runtime, folder: Path | None = None
    ) -> None:
        self.config, self.runtime, self._folder = config, runtime, folder
        self.quantizer = quantizer.to(runtime.device)

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> "SpeechTokenizer":
        config = TokenizerConfig.read(folder / "config.json")
        return cls(config, load_module(lambda: Quantizer(config), folder / "weights.safetensors"), runtime, folder)

    def save(self, folder: Path, *, compact: bool) -> None:
        folder.mkdir()
        self.config.write(folder / "config.json")
        state = self.quantizer.state_dict()
        write_state(as_half(state) if compact else state, folder / "weights.safetensors")
        network = load_pretrained(self._folder, self.config.encoder, load_network)
        save_pretrained(network, folder, self.config.encoder, load_network, compact=compact)

    def fingerprint(self) -> str:
        """Names the units that this tokenizer makes. Half precision keeps it the same in a compact folder."""
        digest = hashlib.sha256(f"{self.config.layers} {self.config.pool}".encode())
        for _, tensor in sorted(as_half(self.quantizer.state_dict()).items()):
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    @cached_property
    def encoder(self) -> Encoder:
        network = load_pretrained(self._folder, self.config.encoder, load_network)
        return adapt(ready(network, self.runtime, may_round=isinstance(network, WhisperEncoder)), self.config.layers)

    @property
    def _block(self) -> int:
        return _BLOCK_UNITS * self.config.pool * SAMPLE_RATE // ENCODER_RATE

    @property
    def most_samples(self) -> int:
        return int(self.encoder.most_seconds * SAMPLE_RATE) // self._block * self._block

    def check_length(self, samples: int) -> None:
        if samples > self.most_samples:
            seconds, most = samples / SAMPLE_RATE, self.most_samples / SAMPLE_RATE
            raise AudioError(f"a clip of {seconds:.1f} s is over the encoder's limit of {most} s")

    def features(self, clips: Sequence[Samples]) -> Iterator[tuple[list[int], Tensor]]:
        """Batches of 16 kHz clips: their indexes, and their features of shape (clips, units, width)."""
        for clip in clips:
            self.check_length(len(clip))
        lengths = [max(1, -(-len(clip) // self._block)) * self._block for clip in clips]
        for batch, audio in equal_batches(clips, lengths, SAMPLE_RATE, self.runtime.device):
            with torch.no_grad():
                layers = self.encoder(audio, self.config.layers)
            yield batch, torch.cat(layers, -1).unflatten(1, (-1, self.config.pool)).mean(2)

    @torch.no_grad()
    def tokenize(self, clips: Sequence[Samples]) -> list[Tokenized]:
        done: dict[int, Tokenized] = {}
        for indexes, features in self.features(clips):
            points = self.quantizer.points(features)
            units = self.quantizer.codebook.encode(points).cpu().numpy()
            done.update(zip(indexes, map(Tokenized, units, self._spellings(points)), strict=True))
        return [done[index] for index in range(len(clips))]

    @torch.no_grad()
    def spell(self, units: Units) -> Spelling | None:
        """What units of shape (time, levels) say, to the speller."""
        points = self.quantizer.codebook.decode(torch.tensor(units, device=self.runtime.device))
        return self._spellings(points[None])[0]

    def spells(self, language: str | None) -> bool:
        return self.config.projection is not None and language in self.config.projection.languages

    def _spellings(self, points: Tensor) -> list[Spelling | None]:
        if not (self.quantizer.projection and self.config.projection):
            return [None] * len(points)
        scores = self.quantizer.projection.speller(points).cpu().numpy()
        return [Spelling(row, self.config.projection.alphabet) for row in scores]
