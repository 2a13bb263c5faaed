"""CTC training: of the projection with its speller, or of a probe that reads quantized points."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.data.packing import Batch, padded
from speechlm.tokenizers.projection import Projection, Speller
from speechlm.training.loop import Learner


@dataclass(frozen=True, eq=False)
class Utterance:
    features: np.ndarray  # (units, width)
    noise: np.ndarray  # (units, the width of a point), added to the points
    # For each head: `ctc` and `subwords` have what is spelt, counted from 1, and `codec` has a code for each unit.
    labels: dict[str, np.ndarray]

    @property
    def size(self) -> int:
        return len(self.features)


class SpellerLearner(Learner):
    def __init__(self, part: Projection | Speller, others: dict[str, tuple[float, Speller]] | None = None) -> None:
        """`others` are further heads on the points, with their weights. They shape the points, and are not kept."""
        super().__init__()
        self.part, self.heads = part, nn.ModuleDict({name: head for name, (_, head) in (others or {}).items()})
        self._weights = {"ctc": 1.0} | {name: weight for name, (weight, _) in (others or {}).items()}
        self.names = tuple(self._weights)
        self._parameters_count = sum(parameter.numel() for parameter in self.parameters())

    def collate(self, items: Sequence[Utterance]) -> Batch:
        return {
            "features": padded([item.features for item in items]),
            "noise": padded([item.noise for item in items]),
            "lengths": torch.tensor([item.size for item in items]),
            **{name: padded([item.labels[name] for item in items]) for name in self.names},
            **{f"{name}_counts": torch.tensor([len(item.labels[name]) for item in items]) for name in self.names},
        }

    def targets(self, item: Utterance) -> float:
        return len(item.labels["ctc"])

    def operations(self, item: Utterance) -> float:
        return 6 * self._parameters_count * item.size

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        x, lengths, part = batch["features"].to(next(self.parameters()).dtype), batch["lengths"], self.part
        mask = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        if isinstance(part, Projection):
            x, part = part(x, mask), part.speller
        x, losses = x + batch["noise"].to(x.dtype), []
        for name, head in {"ctc": part, **self.heads}.items():
            scores, labels = head(x, mask), batch[name]
            if name == "codec":
                losses.append(-(scores.gather(2, labels[..., None])[..., 0] * mask).sum())
            else:  # a transcript longer than its frames cannot be spelt at all, and counts for nothing
                sizes = (lengths * (scores.shape[1] // x.shape[1]), batch[f"{name}_counts"])
                losses.append(F.ctc_loss(scores.transpose(0, 1), labels, *sizes, reduction="sum", zero_infinity=True))
        objective = sum(weight * loss for weight, loss in zip(self._weights.values(), losses, strict=True))
        counts = torch.stack([batch[f"{name}_counts"].sum() for name in self.names]).float()
        return {"objective": torch.as_tensor(objective), "sums": torch.stack(losses).detach(), "counts": counts}
