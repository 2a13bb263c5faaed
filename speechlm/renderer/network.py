"""The renderer's network. Its inputs and heads are built on the codec's own codebook vectors."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from speechlm.renderer.blocks import Block, norm, rotation
from speechlm.renderer.config import RendererConfig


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
        self.head_width = width // config.heads
        self.units = nn.Embedding(config.units, config.unit_width)
        self.frame = nn.Linear(config.units_per_frame * config.unit_width, width)
        self.known_codes = nn.Linear(latent, width)
        self.known_levels = nn.Linear(config.levels, width)
        self.prompt_codes = nn.Linear(latent, width)
        self.voice = nn.Sequential(nn.Linear(latent, width), nn.GELU(), nn.Linear(width, width))
        self.level = nn.Embedding(config.levels, width)
        self.blocks = nn.ModuleList(Block(width, config.heads, config.hidden) for _ in range(config.blocks))
        self.heads = nn.Parameter(torch.empty(config.levels, config.code_width, width).normal_(std=0.1 / width**0.5))
        self.head_bias = nn.Parameter(torch.zeros(config.levels, config.codes))
        self.register_buffer("latent_mean", torch.zeros(latent))
        self.register_buffer("latent_scale", torch.ones(latent))

    def forward(self, given: Conditions, codes: Tensor, known: Tensor, level: Tensor, codebooks: Tensor) -> Tensor:
        """(rows, frames, width), from the codes that are `known` (both rows, frames, levels) and each row's level."""
        dtype = self.heads.dtype
        keep = given.keep[:, None, None]
        content = self.frame(self.units(torch.cat([given.voice_units, given.units], 1)).flatten(2)) * keep
        voice = ((latent(codebooks, given.voice_codes) - self.latent_mean) / self.latent_scale * keep).to(dtype)
        target = self.known_codes((latent(codebooks, codes, known) / self.latent_scale).to(dtype))
        target = target + self.known_levels(known.to(dtype)) + self.voice(voice).mean(1, keepdim=True)
        x = torch.cat([self.prompt_codes(voice), target], 1) + content + self.level(level)[:, None]
        mask = torch.cat([given.mask.new_ones(voice.shape[:2]), given.mask], 1)
        turn = rotation(x.shape[1], self.head_width, x)
        for block in self.blocks:
            x = block(x, turn, mask)
        return norm(x[:, voice.shape[1] :])

    def logits(self, hidden: Tensor, level: int, codebooks: Tensor) -> Tensor:
        book = codebooks[level] / codebooks[level].std()
        return (hidden.float() @ self.heads[level].float().T) @ book.T * 0.25 + self.head_bias[level]


def latent(codebooks: Tensor, codes: Tensor, known: Tensor | None = None) -> Tensor:
    """The first level's vector beside the sum of the others, since Mimi's first level has a space of its own."""
    vectors = codebooks[torch.arange(len(codebooks), device=codes.device), codes]
    if known is not None:
        vectors = vectors * known[..., None]
    return torch.cat([vectors[..., 0, :], vectors[..., 1:, :].sum(-2)], -1)
