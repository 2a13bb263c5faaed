"""The learned projection from encoder features to a few dimensions, and the CTC head that trains it."""

import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.tokenizers.config import ProjectionConfig

LETTERS_PER_UNIT = 2  # fast speech has more letters than units


class ConvBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.conv = nn.Conv1d(width, 2 * width, 3, padding=1)
        self.out = nn.Linear(2 * width, width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`x` is (clips, units, width); `mask` is (clips, units), false on padding."""
        normed = self.norm(x) if mask is None else self.norm(x) * mask[..., None]
        return x + self.out(F.gelu(self.conv(normed.mT).mT))


class Speller(nn.Module):
    """Points to CTC log-probabilities over a blank and the alphabet."""

    def __init__(self, point_width: int, width: int, letters: int, per_unit: int = LETTERS_PER_UNIT) -> None:
        super().__init__()
        self.per_unit = per_unit
        self.input = nn.Linear(point_width, width)
        self.block = ConvBlock(width)
        self.output = nn.Linear(width, per_unit * (letters + 1))

    def forward(self, points: Tensor, mask: Tensor | None = None) -> Tensor:
        logits = self.output(self.block(self.input(points), mask))
        return logits.unflatten(-1, (self.per_unit, -1)).flatten(1, 2).float().log_softmax(-1)


class Projection(nn.Module):
    def __init__(self, feature_width: int, config: ProjectionConfig) -> None:
        super().__init__()
        self.input = nn.Linear(feature_width, config.width)
        self.blocks = nn.ModuleList(ConvBlock(config.width) for _ in range(config.blocks))
        self.bottleneck = nn.Linear(config.width, config.bottleneck)
        self.speller = Speller(config.bottleneck, config.width, len(config.alphabet))

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        x = self.input(features)
        for block in self.blocks:
            x = block(x, mask)
        points = self.bottleneck(x)
        return F.layer_norm(points, points.shape[-1:])
