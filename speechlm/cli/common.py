"""What the subcommands share: options for choosing a model, and everything that goes to stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated

import typer

from speechlm.progress import Progress, listening


class PrecisionName(StrEnum):
    fast = "fast"
    fp32 = "fp32"


ModelOption = Annotated[
    str | None, typer.Option("--model", "-m", help="A model folder or hub name. Default: the bundled starter.")
]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: CUDA when present.")]
PrecisionOption = Annotated[PrecisionName, typer.Option(help="fp32 turns off quantization and bf16.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]


def complain(level: str, message: object) -> None:
    """One line, whatever a file's name holds."""
    line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(message))
    print(f"{level}: {line}", file=sys.stderr)


@contextmanager
def showing_progress(quiet: bool) -> Iterator[None]:
    """A bar on a terminal. Elsewhere only downloads are mentioned, since they alone can take minutes unasked."""
    if quiet:
        yield
    elif sys.stderr.isatty():
        with _bar():
            yield
    else:
        seen = set()

        def mention(progress: Progress) -> None:
            if progress.stage.startswith("Downloading") and progress.stage not in seen:
                seen.add(progress.stage)
                print(progress.stage, file=sys.stderr)

        with listening(mention):
            yield


@contextmanager
def _bar() -> Iterator[None]:
    from rich import progress as bars
    from rich.console import Console

    title = bars.TextColumn("{task.description}", markup=False)
    columns = (bars.SpinnerColumn(), title, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeElapsedColumn())
    console = Console(stderr=True, soft_wrap=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task("Starting", total=None)

        def draw(progress: Progress) -> None:
            bar.tasks[0].total = progress.total  # `update` cannot take a total away
            bar.update(task, description=progress.stage, completed=progress.done)

        with listening(draw):
            yield
