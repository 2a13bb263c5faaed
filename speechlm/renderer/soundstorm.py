"""SoundStorm's decoding: level by level, each pass keeps the codes that the network is surest of."""

import math

import torch
from torch import Tensor

from speechlm.renderer.config import RendererConfig
from speechlm.renderer.network import Conditions, RendererNetwork, code_logits, unit_books


def schedule(config: RendererConfig) -> list[tuple[int, float]]:
    """For each pass: its level, and how much of that level's work is done after it."""
    passes = (*config.passes, *[1] * config.levels)[: config.levels]
    return [(level, step / count) for level, count in enumerate(passes) for step in range(1, count + 1)]


def guided_logits(
    network: RendererNetwork, given: Conditions, codes: Tensor, known: Tensor, level: int, books: Tensor, weight: float
) -> Tensor:
    if weight:
        given = Conditions(*(torch.cat([x, x]) for x in given))._replace(keep=torch.cat([given.keep, ~given.keep]))
        codes, known = torch.cat([codes, codes]), torch.cat([known, known])
    points, bias = network(given, codes, known, codes.new_full((len(codes),), level), books)
    if weight:  # logits are linear in the points, so the two predictions can be combined before them
        conditional, unconditional = points.chunk(2)
        points = conditional + weight * (conditional - unconditional)
    return code_logits(points, bias[0], unit_books(books[level, None])[0])


def draw(odds: Tensor, chance: Tensor) -> Tensor:
    """Sample from the last axis with uniform numbers that the caller drew, so that each row has its own seed."""
    return (odds.cumsum(-1) < chance[..., None]).sum(-1).clamp(max=odds.shape[-1] - 1)


@torch.no_grad()
def generate(
    network: RendererNetwork, config: RendererConfig, given: Conditions, codebooks: Tensor, chances: Tensor
) -> Tensor:
    """Codes (rows, frames, levels). `chances` is uniform noise of shape (rows, frames, passes)."""
    codes = given.units.new_zeros((*given.mask.shape, config.levels))
    known = torch.zeros_like(codes, dtype=torch.bool)
    frames = given.mask.sum(1, keepdim=True)
    for step, (level, done) in enumerate(schedule(config)):
        logits = guided_logits(network, given, codes, known, level, codebooks, config.guidance)
        odds = (logits / config.temperature).softmax(-1)
        pick = odds.argmax(-1) if done == 1 else draw(odds, chances[..., step])
        confidence = odds.gather(-1, pick[..., None])[..., 0].masked_fill(known[..., level], 2)
        rank = confidence.masked_fill(~given.mask, -1).argsort(dim=1, descending=True, stable=True).argsort(1)
        codes[..., level] = torch.where(known[..., level], codes[..., level], pick)
        known[..., level] = rank < frames - (frames * math.cos(done * math.pi / 2)).long()
    return codes
