"""AudioLM's decoding: from the coarsest level to the finest, and within each level one frame after another."""

import torch
from torch import Tensor

from speechlm.renderer.blocks import Memory
from speechlm.renderer.config import RendererConfig
from speechlm.renderer.network import Conditions, RendererNetwork, code_logits, unit_books
from speechlm.renderer.soundstorm import draw


@torch.no_grad()
def generate(
    network: RendererNetwork, config: RendererConfig, given: Conditions, codebooks: Tensor, chances: Tensor
) -> Tensor:
    """Codes (rows, frames, levels). `chances` is uniform noise with a column for each level."""
    codes = given.units.new_zeros((*given.mask.shape, config.levels))
    known = torch.zeros_like(codes, dtype=torch.bool)
    prompt, books = given.voice_codes.shape[1], unit_books(codebooks)
    for level in range(config.levels):
        levels = codes.new_full((len(codes),), level)
        x, memories = network.inputs(given, codes, known, levels, codebooks), [Memory() for _ in network.blocks]
        for frame in range(codes.shape[1]):
            if frame:
                new = x[:, prompt + frame, None] + network.echo(codes[:, frame - 1, None], levels, codebooks)
            else:
                new = x[:, : prompt + 1]
            points, bias = network.outputs(network.run(new, None, memories)[:, -1:], levels)
            odds = (code_logits(points, bias, books[level])[:, 0] / config.temperature).softmax(-1)
            codes[:, frame, level] = draw(odds, chances[:, frame, level])
        known[..., level] = True
    return codes
