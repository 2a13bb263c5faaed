"""The renderer's network. Its inputs and heads are built on the codec's own codebook vectors."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.renderer.blocks import Block, Memory, norm, rotation
from speechlm.renderer.config import RendererConfig

_LOOKAHEAD = 4  # frames


class Conditions(NamedTuple):
    """What stays the same through all passes. Units have been gathered by frame: (rows, frames, units a frame)."""

    units: Tensor
    mask: Tensor  # (rows, frames), false on padding
    voice_units: Tensor
    voice_codes: Tensor  # (rows, voice frames, levels)
    keep: Tensor  # (rows,), false where units and voice are hidden, for guidance


class RendererNetwork(nn.Module):
    latent_mean: Tensor
    latent_scale: Tensor

    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        width, latent = config.width, 2 * config.code_width
        self.head_width, self.causal = width // config.heads, config.method == "autoregressive"
        self.units = nn.Embedding(config.units, config.unit_width)
        self.frame = nn.Linear(config.units_per_frame * config.unit_width, width)
        self.known_codes = nn.Linear(latent, width)
        self.known_levels = nn.Linear(config.levels, width)
        self.prompt_codes = nn.Linear(latent, width)
        self.voice = nn.Sequential(nn.Linear(latent, width), nn.GELU(), nn.Linear(width, width))
        self.level = nn.Embedding(config.levels, width)
        self.blocks = nn.ModuleList(
            Block(width, config.heads, config.hidden, causal=self.causal) for _ in range(config.blocks)
        )
        self.heads = nn.Parameter(torch.empty(config.levels, config.code_width, width).normal_(std=0.1 / width**0.5))
        self.head_bias = nn.Parameter(torch.zeros(config.levels, config.codes))
        self.register_buffer("latent_mean", torch.zeros(latent))
        self.register_buffer("latent_scale", torch.ones(latent))
        if self.causal:
            self.lookahead = nn.Conv1d(width, width, 2 * _LOOKAHEAD + 1, padding=_LOOKAHEAD, groups=width)
            self.previous = nn.Linear(config.code_width, width)

    def forward(
        self, given: Conditions, codes: Tensor, known: Tensor, level: Tensor, codebooks: Tensor
    ) -> tuple[Tensor, Tensor]:
        """What `code_logits` takes, from the codes that are `known` (both rows, frames, levels) and each row's level.

        A causal network also sees the earlier frames of that level.
        """
        prompt = given.voice_codes.shape[1]
        x, mask = self.inputs(given, codes, known, level, codebooks), F.pad(given.mask, (prompt, 0), value=True)
        if self.causal:
            x = x + F.pad(self.echo(codes, level, codebooks)[:, :-1], (0, 0, prompt + 1, 0))
        return self.outputs(self.run(x, None if self.causal else mask)[:, prompt:], level)

    def inputs(self, given: Conditions, codes: Tensor, known: Tensor, level: Tensor, codebooks: Tensor) -> Tensor:
        """(rows, the voice's frames and then the target's, width)."""
        dtype = self.heads.dtype
        keep = given.keep[:, None, None]
        content = self.frame(self.units(torch.cat([given.voice_units, given.units], 1)).flatten(2)) * keep
        voice = ((latent(codebooks, given.voice_codes) - self.latent_mean) / self.latent_scale * keep).to(dtype)
        target = self.known_codes((latent(codebooks, codes, known) / self.latent_scale).to(dtype))
        target = target + self.known_levels(known.to(dtype)) + self.voice(voice).mean(1, keepdim=True)
        x = torch.cat([self.prompt_codes(voice), target], 1) + content + self.level(level)[:, None]
        if self.causal:  # the units and coarser codes are all known, so a frame may see those just after it
            x = x + self.lookahead((x * F.pad(given.mask, (voice.shape[1], 0), value=True)[..., None]).mT).mT
        return x

    def echo(self, codes: Tensor, level: Tensor, codebooks: Tensor) -> Tensor:
        """Each frame's code at its row's level, as input for the frame after it."""
        vectors = codebooks[level[:, None], codes[torch.arange(len(level), device=level.device), :, level]]
        return self.previous(norm(vectors).to(self.heads.dtype))

    def run(self, x: Tensor, mask: Tensor | None, memories: Sequence[Memory] = ()) -> Tensor:
        seen = memories[0].keys.shape[2] if memories and memories[0].keys is not None else 0
        turn = rotation(seen + x.shape[1], self.head_width, x)[:, seen:]
        for block, memory in zip_longest(self.blocks, memories):
            x = block(x, turn, mask, memory)
        return norm(x)

    def outputs(self, hidden: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
        """A point in the codebook's space for each frame, and a bias for each code."""
        return hidden.float() @ self.heads[level].float().mT, self.head_bias[level][:, None].float()


def unit_books(codebooks: Tensor) -> Tensor:
    return codebooks / codebooks.std((1, 2), keepdim=True)


def code_logits(points: Tensor, bias: Tensor, book: Tensor) -> Tensor:
    """`book` is one level of `unit_books`, or one for each row."""
    return points @ book.mT * 0.25 + bias


def latent(codebooks: Tensor, codes: Tensor, known: Tensor | None = None) -> Tensor:
    """The first level's vector beside the sum of the others, since Mimi's first level has a space of its own."""
    vectors = codebooks[torch.arange(len(codebooks), device=codes.device), codes]
    if known is not None:
        vectors = vectors * known[..., None]
    return torch.cat([vectors[..., 0, :], vectors[..., 1:, :].sum(-2)], -1)
