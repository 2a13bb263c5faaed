"""What a decoder is made of. The ids are derived once for each backbone, and stored."""

from pydantic import NonNegativeInt, PositiveInt

from speechlm.storage.hub import Source
from speechlm.storage.settings import Settings


class DecoderConfig(Settings):
    backbone: Source | None  # None if it was trained from scratch
    architecture: str  # transformers' model_type
    start: tuple[NonNegativeInt, ...] = ()  # what the backbone expects before any text
    separator: NonNegativeInt
    end: NonNegativeInt
    first_unit: NonNegativeInt
    units: PositiveInt  # in each level
    input_levels: PositiveInt = 1  # RVQ levels summed into one input position; only the first is ever written
    positions: PositiveInt  # the longest sequence that the backbone takes

    @property
    def rows(self) -> int:
        return self.first_unit + self.units * self.input_levels
