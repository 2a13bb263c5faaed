"""The latest checkpoint of a run, to resume from, and its best weights."""

import shutil
from pathlib import Path

from torch import nn

from speechlm.errors import TrainingError
from speechlm.storage.files import staged
from speechlm.storage.settings import Settings
from speechlm.storage.weights import State, read_state, write_state
from speechlm.training.cluster import Cluster

FORMAT = 1


class Position(Settings):
    """How far a run has come. The step also fixes its place in the data."""

    format: int = FORMAT
    layout: str
    step: int = 0
    tokens: int = 0
    seconds: float = 0
    validations: int = 0
    best_loss: float | None = None


def _aliases(module: nn.Module) -> dict[str, str]:
    """For each later name of a tied weight, its first."""
    first = {parameter: name for name, parameter in module.named_parameters()}
    return {name: first[p] for name, p in module.named_parameters(remove_duplicate=False) if name != first[p]}


class Checkpoints:
    def __init__(self, folder: Path, cluster: Cluster, module: nn.Module) -> None:
        self.folder, self._cluster, self._aliases = folder, cluster, _aliases(module)

    def _saved(self) -> list[Path]:
        return sorted(self.folder.glob("step-" + "[0-9]" * 9))

    def resume(self) -> Position:
        """Load the latest checkpoint into the prepared model and optimizer, if there is one."""
        cluster = self._cluster
        if not (saved := cluster.on_first(self._saved)):
            return Position(layout=cluster.layout)
        position = Position.read(saved[-1] / "position.json")
        if position.format != FORMAT:
            raise TrainingError(f"{saved[-1]} has format {position.format}; upgrade speechlm")
        if position.layout != cluster.layout:
            raise TrainingError(
                f"{saved[-1]} was saved with {position.layout} and cannot resume with {cluster.layout}: "
                f"launch as before, or delete {self.folder} to start this stage again"
            )
        cluster.accelerator.load_state(str(saved[-1]))
        return position

    def save(self, position: Position) -> None:
        """All processes write into one folder, which gets its name only when all have finished."""
        cluster, draft = self._cluster, self.folder / "unfinished"
        cluster.on_first(lambda: shutil.rmtree(draft, ignore_errors=True))

        def write() -> None:
            try:
                cluster.accelerator.save_state(str(draft), safe_serialization=False)  # safetensors refuses tied weights
            except (OSError, RuntimeError) as error:
                raise TrainingError(f"cannot write a checkpoint in {self.folder}: {error}".splitlines()[0]) from error

        def publish() -> None:
            older = self._saved()
            position.write(draft / "position.json")
            draft.rename(self.folder / f"step-{position.step:09}")
            for folder in older:
                shutil.rmtree(folder)

        cluster.on_each(write)
        cluster.on_first(publish)

    def keep_best(self, state: State) -> None:
        with staged(self.folder / "best.safetensors") as draft:
            write_state({name: tensor for name, tensor in state.items() if name not in self._aliases}, draft)

    def best(self) -> State:
        state = {name: tensor.float() for name, tensor in read_state(self.folder / "best.safetensors").items()}
        return state | {alias: state[name] for alias, name in self._aliases.items()}
