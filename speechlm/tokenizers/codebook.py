"""Nearest-centroid quantization. One level is k-means; each further level quantizes what the ones before left."""

import torch
from torch import Tensor, nn


def nearest(points: Tensor, centroids: Tensor) -> Tensor:
    return (centroids.square().sum(-1) - 2 * points @ centroids.T).argmin(-1)


class Codebook(nn.Module):
    centroids: Tensor

    def __init__(self, levels: int, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centroids", torch.zeros(levels, size, width))

    def encode(self, points: Tensor) -> Tensor:
        """(..., width) to (..., levels)."""
        units = []
        for centroids in self.centroids:
            units.append(nearest(points, centroids))
            points = points - centroids[units[-1]]
        return torch.stack(units, -1)

    def decode(self, units: Tensor) -> Tensor:
        """The points that the first `units.shape[-1]` levels stand for."""
        return self.centroids[torch.arange(units.shape[-1], device=units.device), units].sum(-2)
