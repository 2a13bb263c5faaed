"""CTC training: of the projection with its speller, or of a probe that reads quantized points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from speechlm.data.packing import Batch, padded
from speechlm.tokenizers.projection import LETTERS_PER_UNIT, Projection, Speller
from speechlm.training.learners.contract import Learner


@dataclass(frozen=True, eq=False)
class Utterance:
    features: np.ndarray  # (units, width)
    letters: np.ndarray
    noise: np.ndarray  # (units, the width of a point), added to the points
    codes: np.ndarray | None = None  # (units,), of the codec's first codebook

    @property
    def size(self) -> int:
        return len(self.features)


class SpellerLearner(Learner):
    names = ("ctc", "codec")

    def __init__(self, part: Projection | Speller, coder: Speller | None = None, codec_weight: float = 0) -> None:
        """`coder` predicts a code from each point. It shapes the points, and is not kept."""
        super().__init__()
        self.part, self.coder, self._codec_weight = part, coder, codec_weight
        self._parameters_count = sum(parameter.numel() for parameter in self.parameters())

    def collate(self, items: Sequence[Utterance]) -> Batch:
        codes = [item.codes for item in items if item.codes is not None]
        return {
            **{name: padded([getattr(item, name) for item in items]) for name in ("features", "letters", "noise")},
            **({"codes": padded(codes)} if codes else {}),
            "lengths": torch.tensor([item.size for item in items]),
            "letter_counts": torch.tensor([len(item.letters) for item in items]),
        }

    def targets(self, item: Utterance) -> float:
        return len(item.letters)

    def operations(self, item: Utterance) -> float:
        return 6 * self._parameters_count * item.size

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        x, lengths, part = batch["features"].to(next(self.parameters()).dtype), batch["lengths"], self.part
        mask = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        if isinstance(part, Projection):
            x, part = part(x, mask), part.speller
        x = x + batch["noise"].to(x.dtype)
        sizes = (lengths * LETTERS_PER_UNIT, batch["letter_counts"])
        # A transcript longer than its frames cannot be spelt at all, and counts for nothing.
        ctc = F.ctc_loss(part(x, mask).transpose(0, 1), batch["letters"], *sizes, reduction="sum", zero_infinity=True)
        codec = ctc.new_zeros(())
        if self.coder:
            codec = -(self.coder(x, mask).gather(2, batch["codes"][..., None])[..., 0] * mask).sum()
        counts = torch.stack([batch["letter_counts"].sum(), lengths.sum() * bool(self.coder)]).float()
        sums = torch.stack([ctc, codec]).detach()
        return {"objective": ctc + self._codec_weight * codec, "sums": sums, "counts": counts}
