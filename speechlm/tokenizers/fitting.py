"""Fitting a codebook to more points than fit in memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from torch import Tensor

from speechlm.errors import InputError
from speechlm.progress import report
from speechlm.tokenizers.codebook import Codebook, nearest

_POINTS_A_CENTROID = 8  # in each batch
_LEAST_BATCH, _LEAST_UPDATES, _MOST_UPDATES = 4096, 30, 100


def fit_codebook(stream: Callable[[], Iterable[Tensor]], levels: int, size: int, width: int, seed: int) -> Codebook:
    """Mini-batch k-means for each level in turn. `stream` yields (points, width), in a new order at each call."""
    codebook = Codebook(levels, size, width)
    for level in range(levels):
        report("Fitting the codebook", level, levels)
        kmeans, updates = MiniBatchKMeans(size, random_state=seed, compute_labels=False, n_init=1), 0
        while updates < _LEAST_UPDATES:
            batches = _batches(stream(), max(_LEAST_BATCH, _POINTS_A_CENTROID * size), size)
            for points in itertools.islice(batches, _MOST_UPDATES):
                for centroids in codebook.centroids[:level]:
                    points = points - centroids[nearest(points, centroids)]
                kmeans.partial_fit(points.numpy())
                updates += 1
        # Rounded as a compact folder stores them, so that both forms give the same units.
        codebook.centroids[level] = torch.from_numpy(kmeans.cluster_centers_.astype(np.float16))
    return codebook


def _batches(pieces: Iterable[Tensor], count: int, least: int) -> Iterator[Tensor]:
    waiting, held, total = [], 0, 0
    for piece in pieces:
        waiting.append(piece)
        held, total = held + len(piece), total + len(piece)
        if held >= count:
            yield torch.cat(waiting)
            waiting, held = [], 0
    if total < least:
        raise InputError(f"{least} centroids need at least as many frames, and the clips have {total}; lower the size")
    if waiting:
        yield torch.cat(waiting)
