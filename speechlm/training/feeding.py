"""The items of each step, made ahead by worker processes if there are any."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, Dataset

from speechlm.data.mixture import Draw, Mixture
from speechlm.training.cluster import Cluster
from speechlm.training.config import Schedule


@dataclass(frozen=True)
class Feed:
    """Where items come from. `make` gives None for one that cannot be used."""

    mixture: Mixture[Any]
    make: Callable[[Draw[Any]], Any]

    def items(self, draws: Sequence[Draw[Any]]) -> list[Any]:
        return [item for item in map(self.make, draws) if item is not None]


@dataclass(frozen=True)
class _Steps(Dataset[list[Any]]):
    feed: Feed
    batch: int
    rank: int
    processes: int

    def __getitem__(self, step: int) -> list[Any]:
        draws = self.feed.mixture.draws(step * self.batch, self.batch)
        return self.feed.items(draws[(self.rank + step) % self.processes :: self.processes])


@contextmanager
def own_steps(feed: Feed, schedule: Schedule, cluster: Cluster, first: int) -> Iterator[Iterator[list[Any]]]:
    """This process's items for each step from `first` on."""
    loader = DataLoader(
        _Steps(feed, schedule.batch, cluster.rank, cluster.size),
        batch_size=None,
        sampler=range(first, 1 << 40),
        collate_fn=list,
        num_workers=schedule.workers,
        worker_init_fn=_ignore_stops,
    )
    steps: Any = iter(loader)
    try:
        yield steps
    finally:
        # A traceback keeps them alive, and Python would then wait for ever at its exit, since they ignore SIGTERM.
        if schedule.workers:
            steps._shutdown_workers()


def _ignore_stops(_worker: int) -> None:
    """A scheduler signals the whole job, and workers must outlive the checkpoint."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
