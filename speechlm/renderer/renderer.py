"""The renderer and its folder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechlm.audio import Audio
from speechlm.kernels import ready
from speechlm.renderer import autoregressive, soundstorm
from speechlm.renderer.codec import Codec, adapt, load_network
from speechlm.renderer.config import RendererConfig
from speechlm.renderer.network import Conditions, RendererNetwork
from speechlm.runtime import Runtime
from speechlm.storage.pretrained import load_pretrained, save_pretrained
from speechlm.storage.weights import as_int8, load_module, read_state, write_state
from speechlm.tokenizers.config import SAMPLE_RATE
from speechlm.tokenizers.tokenizer import SpeechTokenizer, Units, at_model_level

_CONTEXT_SECONDS = 0.4  # rendered on each side of a seam between windows, then thrown away
_BATCH_WINDOWS = {"cpu": 2, "cuda": 64}


@dataclass(frozen=True, eq=False)
class Voice:
    """A voice prompt: the units and the codes of the same few seconds."""

    units: Units  # (time,)
    codes: NDArray[np.int64]  # (frames, levels)


def units_by_frame(units: Units, frames: int, config: RendererConfig) -> Tensor:
    """(frames, units a frame): the units that sound during each codec frame."""
    first = (np.arange(frames) * config.unit_rate / config.frame_rate + 1e-6).astype(int)
    return torch.tensor(units[np.minimum(first[:, None] + np.arange(config.units_per_frame), len(units) - 1)])


class Renderer:
    def __init__(
        self,
        config: RendererConfig,
        network: RendererNetwork,
        default_voice: Voice,
        runtime: Runtime,
        folder: Path | None = None,
    ) -> None:
        self.config, self.default_voice, self.runtime, self._folder = config, default_voice, runtime, folder
        self.network = ready(network, runtime, may_round=not network.causal)

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> "Renderer":
        config = RendererConfig.read(folder / "config.json")
        network = load_module(lambda: RendererNetwork(config), folder / "weights.safetensors")
        voice = read_state(folder / "voice.safetensors")
        return cls(config, network, Voice(voice["units"].numpy(), voice["codes"].numpy()), runtime, folder)

    def save(self, folder: Path, *, compact: bool) -> None:
        folder.mkdir()
        self.config.write(folder / "config.json")
        state = self.network.state_dict()
        write_state(as_int8(state) if compact else state, folder / "weights.safetensors")
        voice = {"units": torch.tensor(self.default_voice.units), "codes": torch.tensor(self.default_voice.codes)}
        write_state(voice, folder / "voice.safetensors")
        network = load_pretrained(self._folder, self.config.codec, load_network)
        save_pretrained(network, folder, self.config.codec, load_network, compact=compact)

    @cached_property
    def codec(self) -> Codec:
        network = load_pretrained(self._folder, self.config.codec, load_network)
        return adapt(network, self.config.levels, self.runtime, exact_codes=False)

    def voice(self, speech: Audio, tokenizer: SpeechTokenizer) -> Voice:
        """The prompt made of the start of `speech`, which is repeated if it is too short."""
        prompt = Audio(np.resize(speech.samples, round(self.config.voice_seconds * speech.rate)), speech.rate)
        samples = torch.tensor(prompt.resample(self.codec.sample_rate).samples, device=self.runtime.device)
        codes = self.codec.encode(at_model_level(samples[None]))[0]
        [heard] = tokenizer.tokenize([prompt.resample(SAMPLE_RATE).samples])
        return Voice(heard.units[:, 0], codes.cpu().numpy())

    def render(self, units: Sequence[Units], voices: Sequence[Voice], seeds: Sequence[int]) -> list[Audio]:
        """Speech for each row of first-level units, which must not be empty."""
        rate = self.codec.sample_rate
        sounds = [self.codec.decode(codes[None])[0] for codes in self.codes(units, voices, seeds)]
        return [Audio(sound.cpu().numpy(), rate) for sound in sounds]

    def codes(self, units: Sequence[Units], voices: Sequence[Voice], seeds: Sequence[int]) -> list[Tensor]:
        config = self.config
        windows = []
        for row, (sequence, voice, seed) in enumerate(zip(units, voices, seeds, strict=True)):
            frames = math.ceil(len(sequence) * config.frame_rate / config.unit_rate)
            framed = units_by_frame(sequence, frames, config)
            noise = np.random.default_rng(seed).random((frames, len(soundstorm.schedule(config))), np.float32)
            windows += [
                _Window(row, framed[seen], voice, torch.tensor(noise[seen]), kept) for seen, kept in self._cuts(frames)
            ]
        ordered = sorted(windows, key=lambda window: len(window.units))
        size = _BATCH_WINDOWS[self.runtime.device.type]
        pieces: dict[_Window, Tensor] = {}
        for start in range(0, len(ordered), size):
            batch = ordered[start : start + size]
            pieces.update(zip(batch, self._generate(batch), strict=True))
        rows: list[list[Tensor]] = [[] for _ in units]
        for window in windows:
            rows[window.row].append(pieces[window][window.kept])
        return [torch.cat(row) for row in rows]

    def _cuts(self, frames: int) -> list[tuple[slice, slice]]:
        """Equal windows no longer than the network knows: the frames that each sees, and which of those it keeps."""
        most = round(self.config.window_seconds * self.config.frame_rate)
        context = min(round(_CONTEXT_SECONDS * self.config.frame_rate), most // 4)
        count = max(1, math.ceil((frames - 2 * context) / (most - 2 * context)))
        starts = np.linspace(0, frames - 2 * context, count + 1).round().astype(int).tolist()
        cuts = []
        for index, (start, end) in enumerate(pairwise(starts), 1):
            length = end + 2 * context - start
            kept = slice(context * (index > 1), length - context * (index < count))
            cuts.append((slice(start, start + length), kept))
        return cuts

    def _generate(self, batch: Sequence["_Window"]) -> Tensor:
        def padded(rows: list[Tensor]) -> Tensor:
            return pad_sequence(rows, batch_first=True).to(self.runtime.device)

        given = Conditions(
            units=padded([window.units for window in batch]),
            mask=padded([torch.ones(len(window.units), dtype=torch.bool) for window in batch]),
            voice_units=padded([units_by_frame(w.voice.units, len(w.voice.codes), self.config) for w in batch]),
            voice_codes=padded([torch.tensor(window.voice.codes) for window in batch]),
            keep=torch.ones(len(batch), dtype=torch.bool, device=self.runtime.device),
        )
        chances = padded([window.chances for window in batch])
        method = soundstorm if self.config.method == "soundstorm" else autoregressive
        return method.generate(self.network, self.config, given, self.codec.codebooks, chances)


@dataclass(frozen=True, eq=False)
class _Window:
    row: int
    units: Tensor
    voice: Voice
    chances: Tensor
    kept: slice
