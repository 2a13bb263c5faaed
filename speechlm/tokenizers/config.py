"""What a speech tokenizer is made of."""

from pydantic import PositiveInt

from speechlm.storage.hub import Source
from speechlm.storage.settings import Settings

SAMPLE_RATE = 16_000
ENCODER_RATE = 50  # frames a second, the same for every supported encoder


class ProjectionConfig(Settings):
    width: PositiveInt = 384
    blocks: PositiveInt = 2
    bottleneck: PositiveInt = 32
    alphabet: str  # the speller's outputs, after the blank
    languages: tuple[str, ...]  # those that the speller was trained to spell


class TokenizerConfig(Settings):
    encoder: Source
    layers: tuple[PositiveInt, ...]  # counted from 1; their outputs are put side by side
    feature_width: PositiveInt  # of all those layers together
    pool: PositiveInt = 2  # encoder frames averaged into one unit
    projection: ProjectionConfig | None = None
    levels: PositiveInt = 1  # 1 is k-means, more is RVQ
    size: PositiveInt = 2048  # centroids in each level

    @property
    def unit_rate(self) -> float:
        return ENCODER_RATE / self.pool

    @property
    def point_width(self) -> int:
        return self.projection.bottleneck if self.projection else self.feature_width
