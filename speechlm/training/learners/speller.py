"""CTC training: of the projection with its speller, or of a probe that reads quantized points."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from speechlm.data.packing import Batch
from speechlm.tokenizers.projection import LETTERS_PER_UNIT, Projection, Speller
from speechlm.training.loop import Learner


@dataclass(frozen=True, eq=False)
class Utterance:
    features: Tensor  # (units, width)
    letters: list[int]
    noise: Tensor  # (units, the width of a point), added to the points

    @property
    def size(self) -> int:
        return len(self.features)


class SpellerLearner(Learner):
    names = ("ctc",)

    def __init__(self, part: Projection | Speller) -> None:
        super().__init__()
        self.part = part
        self._parameters_count = sum(parameter.numel() for parameter in part.parameters())

    def collate(self, items: Sequence[Utterance]) -> Batch:
        return {
            "features": pad_sequence([item.features for item in items], batch_first=True),
            "noise": pad_sequence([item.noise for item in items], batch_first=True),
            "lengths": torch.tensor([item.size for item in items]),
            "letters": torch.tensor([letter for item in items for letter in item.letters]),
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
        scores = part(x + batch["noise"].to(x.dtype), mask).transpose(0, 1)
        sizes = (lengths * LETTERS_PER_UNIT, batch["letter_counts"])
        # A transcript longer than its frames cannot be spelt at all, and counts for nothing.
        loss = F.ctc_loss(scores, batch["letters"], *sizes, reduction="sum", zero_infinity=True)
        return {"objective": loss, "sums": loss.detach()[None], "counts": batch["letter_counts"].sum().float()[None]}
