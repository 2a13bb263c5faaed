"""What the training loop needs of a part."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from speechlm.data.packing import Batch


class Learner(nn.Module):
    """A part under training. Its `forward(batch)` gives, as tensors:

    `objective`, the sum to be minimized; and `sums` and `counts`, with one entry for each of `names`.
    Items have a `size`, in positions.
    """

    names: Sequence[str]

    def collate(self, items: Sequence[Any]) -> Batch:
        raise NotImplementedError

    def targets(self, item: Any) -> float:
        """The item's share of what the objective is divided by."""
        raise NotImplementedError

    def operations(self, item: Any) -> float:
        """Of the matrix products in its forward and backward passes."""
        raise NotImplementedError
