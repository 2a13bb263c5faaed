"""The one training loop, for the projection, the probe, the decoder and the renderer alike."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from speechlm.data.packing import split_evenly
from speechlm.errors import Interrupted, TrainingError
from speechlm.storage.weights import State
from speechlm.training.checkpoints import Checkpoints
from speechlm.training.cluster import MOST_GRADIENT, Cluster
from speechlm.training.config import Schedule
from speechlm.training.feeding import Feed, own_steps
from speechlm.training.journal import Journal, log, peak_operations
from speechlm.training.learners.contract import Learner
from speechlm.training.optimizers import learning_rate, optimizers_for

# cuDNN's attention builds a plan for each new shape, and nearly every batch has new ones.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class _Pass:
    losses: dict[str, float]
    tokens: int
    operations: float


Watcher = Callable[[State, Journal, int], None]


def train(
    name: str,
    learner: Learner,
    feeds: tuple[Feed, Feed],
    schedule: Schedule,
    folder: Path,
    cluster: Cluster,
    watcher: Watcher | None = None,
) -> State:
    """Train on the first feed, resuming if `folder` has a checkpoint, and validate on the second.

    The first process gets the weights of the best validation. `watcher` is shown those of each new best.
    """
    run = _Run(name, learner, feeds, schedule, folder, cluster, watcher)
    try:
        steps = own_steps(run.feed, schedule, cluster, run.position.step)
        with _catching_stops() as stopping, sdpa_kernel(_ATTENTION), steps as items:
            run.to_the_end(items, stopping)
    except torch.OutOfMemoryError as error:
        raise TrainingError(f"the GPU's memory ran out; lower the {name}'s row_tokens and run again") from error
    finally:
        run.close()
    return run.checkpoints.best() if cluster.first else {}


@contextmanager
def _catching_stops() -> Iterator[threading.Event]:
    """SIGTERM waits for the end of the step, and for a checkpoint."""
    stopping = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stopping
        return
    before = signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    try:
        yield stopping
    finally:
        signal.signal(signal.SIGTERM, before)


class _Run:
    def __init__(
        self,
        name: str,
        learner: Learner,
        feeds: tuple[Feed, Feed],
        schedule: Schedule,
        folder: Path,
        cluster: Cluster,
        watcher: Watcher | None,
    ) -> None:
        self.name, self.learner, self.schedule, self.cluster, self.watcher = name, learner, schedule, cluster, watcher
        self.feed, held_out = feeds
        self.held_out = held_out.items(
            held_out.mixture.sample(schedule.validation_examples)[cluster.rank :: cluster.size]
        )
        # Every process makes the same number of passes, so one with nothing left repeats this with no weight.
        self.filler = self.feed.items(self.feed.mixture.sample(64))[:1]
        if not self.filler:
            raise TrainingError(f"there is no example to train the {name} on")
        folder.mkdir(parents=True, exist_ok=True)
        self.checkpoints = Checkpoints(folder, cluster, learner)
        optimizers = optimizers_for(learner.to(cluster.device) if not cluster.deepspeed else learner, schedule)
        self.model, *self.optimizers = cluster.prepare(learner, optimizers)
        self.position = self.checkpoints.resume()
        self.journal = Journal(folder, name, self.position.step) if cluster.first else None
        self.peak = peak_operations(cluster.device, cluster.runtime.dtype) * cluster.size
        if self.position.step:
            log.info("%s: resuming after step %d", name, self.position.step)

    def close(self) -> None:
        if self.journal:
            self.journal.close()
        self.cluster.accelerator.free_memory()

    def done(self) -> float:
        at, limits = self.position, self.schedule
        pairs = ((at.step, limits.steps), (at.tokens, limits.tokens), (at.seconds / 60, limits.minutes))
        return min(1.0, max(value / limit for value, limit in pairs if limit))

    def to_the_end(self, steps: Iterator[list[Any]], stopping: threading.Event) -> None:
        cluster, schedule = self.cluster, self.schedule
        if not self.position.step:
            self.validate()
        saved_at, before = self.position.seconds, time.perf_counter()
        while self.done() < 1:
            outcome = self.step(next(steps))
            # One clock decides for all processes, so that they stop and save at the same step.
            seconds, stops = cluster.total([(time.perf_counter() - before) * cluster.first, stopping.is_set()]).tolist()
            self.record(outcome, seconds)
            if int(self.done() * schedule.validations + 1e-9) > self.position.validations:
                self.validate()
            if stops or self.done() == 1 or self.position.seconds - saved_at >= 60 * schedule.checkpoint_minutes:
                self.checkpoints.save(self.position)
                saved_at = self.position.seconds
            if stops:
                raise Interrupted(f"stopped after step {self.position.step} of the {self.name}; run again to resume")
            before = time.perf_counter()

    def step(self, items: list[Any]) -> _Pass:
        accelerator, step = self.cluster.accelerator, self.position.step
        for group in (group for optimizer in self.optimizers for group in optimizer.param_groups):
            group["lr"] = learning_rate(self.schedule, step, self.done())
        torch.manual_seed(step * self.cluster.size + self.cluster.rank)  # for dropout
        self.model.train()
        outcome = self.passes(items, learn=True)
        norm = accelerator.clip_grad_norm_(self.model.parameters(), MOST_GRADIENT)
        self.require_finite(outcome.losses["all"] + float(norm or 0))
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return outcome

    def passes(self, items: list[Any], *, learn: bool) -> _Pass:
        """Each process's items, in as many passes as the fullest needs. The loss is per target of all processes."""
        cluster, learner, accelerator = self.cluster, self.learner, self.cluster.accelerator
        sizes = [item.size for item in items]
        own = torch.zeros(cluster.size + 2, dtype=torch.float64)
        own[cluster.rank] = sum(sizes)
        own[-2], own[-1] = sum(map(learner.targets, items)), sum(map(learner.operations, items))
        *tokens, targets, operations = cluster.total(own).tolist()
        count = max(1, min(math.ceil(max(tokens) / self.schedule.row_tokens), int(max(tokens))))
        totals = torch.zeros(1 + 2 * len(learner.names), dtype=torch.float64, device=cluster.device)
        for number, group in enumerate(split_evenly(items, sizes, count), 1):
            batch = {key: tensor.to(cluster.device) for key, tensor in learner.collate(group or self.filler).items()}
            accelerator.sync_gradients = last = number == count
            with nullcontext() if last or cluster.deepspeed else accelerator.no_sync(self.model):
                output: dict[str, Tensor] = self.model(batch)
                if learn:  # gradients are averaged over processes, and this must be their sum
                    accelerator.backward(output["objective"] * (bool(group) * cluster.size / max(targets, 1)))
            if group:
                totals += torch.cat([output["objective"][None], output["sums"], output["counts"]]).detach()
        objective, *rest = cluster.total(totals).tolist()
        each = zip(learner.names, rest, rest[len(learner.names) :], strict=False)
        losses = {"all": objective / max(targets, 1), **{name: total / count for name, total, count in each if count}}
        return _Pass(losses, int(sum(tokens)), operations)

    def record(self, outcome: _Pass, seconds: float) -> None:
        at = self.position
        # The first step starts the workers and compiles. On the clock, it would take the place of the warmup.
        clock = at.seconds + seconds * bool(at.step)
        changes = {"step": at.step + 1, "tokens": at.tokens + outcome.tokens, "seconds": clock}
        self.position = at.model_copy(update=changes)
        if self.journal:
            figures = {
                "tokens_per_second": outcome.tokens / seconds,
                "mfu": outcome.operations / seconds / self.peak,
                "learning_rate": self.optimizers[0].param_groups[0]["lr"],
            }
            self.journal.trained(at.step + 1, self.done(), outcome.losses, figures)

    def validate(self) -> None:
        self.model.eval()
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):  # or it would all be compiled a second time
            losses = self.passes(self.held_out, learn=False).losses
        self.require_finite(losses["all"])
        at = self.position
        changes: dict[str, Any] = {"validations": int(self.done() * self.schedule.validations + 1e-9)}
        if self.journal:
            self.journal.validated(at.step, losses)
        # The untrained weights are never kept: they know none of the tags that the model will be said to know.
        if at.step and (at.best_loss is None or losses["all"] <= at.best_loss):
            changes["best_loss"] = losses["all"]
            state = self.cluster.weights(self.model)
            self.cluster.on_first(lambda: self.keep(state))
        self.position = at.model_copy(update=changes)

    def keep(self, state: State) -> None:
        self.checkpoints.keep_best(state)
        if self.watcher and self.journal:
            self.watcher(state, self.journal, self.position.step)

    def require_finite(self, value: float) -> None:
        if not math.isfinite(value):
            raise TrainingError(
                f"the {self.name}'s loss or gradient is not finite after step {self.position.step}, so nothing more "
                "was saved; lower its learning_rate"
            )
