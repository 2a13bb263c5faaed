"""What a renderer is made of, and how it decodes."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from speechlm.storage.hub import Source
from speechlm.storage.settings import Settings


class RendererConfig(Settings):
    codec: Source
    method: Literal["soundstorm", "autoregressive"] = "soundstorm"
    units: PositiveInt = 2048
    unit_rate: PositiveFloat = 25
    frame_rate: PositiveFloat = 12.5  # the codec's
    levels: PositiveInt = 8  # how many of the codec's codebooks are used
    codes: PositiveInt = 2048  # entries in each of them
    code_width: PositiveInt = 256
    unit_width: PositiveInt = 128
    width: PositiveInt = 512
    heads: PositiveInt = 8
    hidden: PositiveInt = 1408
    blocks: PositiveInt = 8
    passes: tuple[PositiveInt, ...] = (2,)  # for the first levels; each later level takes one
    temperature: PositiveFloat = 0.7
    guidance: float = 1.0  # how far to move away from a second prediction, made with no units and no voice
    voice_seconds: PositiveFloat = 3.2
    window_seconds: PositiveFloat = 6.4  # the most that it renders well at a time

    @property
    def units_per_frame(self) -> int:
        return max(1, round(self.unit_rate / self.frame_rate))
