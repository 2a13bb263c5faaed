"""The renderer's loss: one level of one window at a time, prompted with the same voice."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speechlm.data.mixture import Draw
from speechlm.data.packing import Batch, padded
from speechlm.data.token_sets import Grid, TokenSet
from speechlm.renderer.config import RendererConfig
from speechlm.renderer.network import Conditions, RendererNetwork, code_logits, unit_books
from speechlm.renderer.renderer import units_by_frame
from speechlm.training.learners.contract import Learner

_UNCONDITIONED = 0.1  # the share of examples with units and voice hidden, which guidance needs


@dataclass(frozen=True, eq=False)
class Window:
    units: Grid  # (frames, units a frame)
    codes: Grid  # (frames, levels)
    known: np.ndarray  # (frames, levels)
    voice_units: Grid
    voice_codes: Grid
    level: int
    keep: bool

    @property
    def size(self) -> int:
        return len(self.codes) + len(self.voice_codes)


class WindowMaker:
    def __init__(self, tokens: TokenSet, config: RendererConfig) -> None:
        self.tokens, self.config = tokens, config
        self.members = np.flatnonzero(tokens.has("codes"))
        self._speakers = tokens.labels("speaker")[0]
        self._by_speaker = self.members[np.argsort(self._speakers[self.members], kind="stable")]
        self._sorted_speakers = self._speakers[self._by_speaker]

    def _frames(self, index: int) -> tuple[Grid, Grid]:
        side = self.tokens[index]
        assert side.units is not None and side.codes is not None
        return units_by_frame(side.units[:, 0], len(side.codes), self.config).numpy(), side.codes

    def _other_clip(self, index: int, random: np.random.Generator) -> int | None:
        speaker = self._speakers[index]
        clips = self._by_speaker[slice(*np.searchsorted(self._sorted_speakers, [speaker, speaker + 1]))]
        if speaker < 0 or len(clips) < 2:
            return None
        other = int(clips[random.integers(len(clips) - 1)])
        return int(clips[-1]) if other == index else other

    def __call__(self, draw: Draw[None]) -> Window | None:
        config, random = self.config, np.random.default_rng(draw.seed)
        prompt, most = (round(seconds * config.frame_rate) for seconds in (config.voice_seconds, config.window_seconds))
        units, codes = self._frames(draw.member)
        if (other := self._other_clip(draw.member, random)) is not None:
            voice_units, voice_codes = self._frames(other)
        else:  # the clip prompts itself, with a part that is then not asked for
            cut = min(prompt, len(codes) // 2)
            voice_units, voice_codes, units, codes = units[:cut], codes[:cut], units[cut:], codes[cut:]
        if not len(voice_codes):
            return None
        heard = (int(random.integers(max(1, len(voice_codes) - prompt + 1))) + np.arange(prompt)) % len(voice_codes)
        start = int(random.integers(max(1, len(codes) - most + 1)))
        units, codes = units[start : start + most], codes[start : start + most]
        level = int(random.integers(config.levels))
        known = np.tile(np.arange(config.levels) < level, (len(codes), 1))
        masked = config.method == "soundstorm"
        if masked:
            hidden = max(1, round(len(codes) * math.cos(random.random() * math.pi / 2)))
            known[random.permutation(len(codes))[hidden:], level] = True
        keep = not masked or random.random() > _UNCONDITIONED
        return Window(units, codes, known, voice_units[heard], voice_codes[heard], level, keep)


class RendererLearner(Learner):
    def __init__(self, network: RendererNetwork, codebooks: Tensor) -> None:
        super().__init__()
        self.network, self.names = network, [f"level {level + 1}" for level in range(len(codebooks))]
        self._books = (codebooks, unit_books(codebooks))  # constants, so they stay out of checkpoints
        self._block_size = sum(parameter.numel() for parameter in network.blocks.parameters())

    def collate(self, items: Sequence[Window]) -> Batch:
        fields = ("units", "codes", "known", "voice_units", "voice_codes")
        return {
            **{name: padded([getattr(item, name) for item in items]) for name in fields},
            "mask": padded([np.ones(len(item.codes), bool) for item in items]),
            "level": torch.tensor([item.level for item in items]),
            "keep": torch.tensor([item.keep for item in items]),
        }

    def targets(self, item: Window) -> float:
        return int((~item.known[:, item.level]).sum())

    def operations(self, item: Window) -> float:
        return 6 * self._block_size * item.size

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        codes, known, level = batch["codes"], batch["known"], batch["level"]
        codebooks, books = (tensor.to(codes.device) for tensor in self._books)
        given = Conditions(*(batch[name] for name in Conditions._fields))
        points, bias = self.network(given, codes, known, level, codebooks)
        rows = torch.arange(len(level), device=level.device)
        asked = given.mask & ~known[rows, :, level]
        logits = code_logits(points, bias, books[level]).float()
        losses = F.cross_entropy(logits.flatten(0, 1), codes[rows, :, level].flatten(), reduction="none")
        losses, zeros = (losses.view_as(asked) * asked).sum(1), losses.new_zeros(len(self.names))
        sums, counts = zeros.index_add(0, level, losses.detach()), zeros.index_add(0, level, asked.sum(1).float())
        return {"objective": losses.sum(), "sums": sums, "counts": counts}
