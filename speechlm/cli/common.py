"""What the subcommands share: options for choosing a model and for decoding, and everything that goes to stderr."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import fields
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from speechlm.inference.options import Options
from speechlm.progress import Progress, listening


class PrecisionName(StrEnum):
    fast = "fast"
    fp32 = "fp32"


ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model", "-m", help="A model folder or hub name, cascade, or a cascade's YAML file. Default: the starter."
    ),
]
VoiceOption = Annotated[Path | None, typer.Option(help="A recording of the voice to speak in.")]
DeviceOption = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: CUDA when present.")]
PrecisionOption = Annotated[PrecisionName, typer.Option(help="fp32 turns off quantization and bf16.")]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")]

_DECODING_HELP = {
    "temperature": "Sample text; 0 is greedy.",
    "top_k": "Sample among this many tokens.",
    "top_p": "Sample within this much probability.",
    "beams": "Beam search of this width.",
    "nbest": "Give this many alternatives.",
    "speech_temperature": "For units.",
    "ctc_weight": "Of the speller's score in transcripts.",
    "seed": "Default: 0, or random with --temperature.",
    "prefix": "The text must start with this.",
    "direct": "Use the tag itself, not a longer chain.",
    "terms": "A glossary entry, source=target; repeat it for more.",
    "batch_size": "Segments decoded together.",
}


def with_decoding_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show the command's keyword `options` as one flag for each field of `Options`, and hand them over as a dict."""

    @functools.wraps(command)
    def gathering(**arguments: Any) -> None:
        options = {field.name: arguments.pop(field.name) for field in fields(Options)}
        command(**arguments, options=options)

    parameters = list(inspect.signature(command).parameters.values())
    place = [parameter.name for parameter in parameters].index("options")
    parameters[place : place + 1] = [_flag(field.name, field.type, field.default) for field in fields(Options)]
    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathering


def _flag(name: str, kind: Any, default: Any) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}", help=_DECODING_HELP.get(name))
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


def complain(level: str, message: object) -> None:
    """One line, whatever a file's name holds."""
    line = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(message))
    print(f"{level}: {line}", file=sys.stderr)


def showing_progress(quiet: bool) -> AbstractContextManager[None]:
    """A bar on a terminal. Elsewhere only downloads are mentioned, since they alone can take minutes unasked."""
    return nullcontext() if quiet else _bar() if sys.stderr.isatty() else mentioning_downloads()


def mentioning_downloads() -> AbstractContextManager[None]:
    mention = functools.cache(lambda stage: print(stage, file=sys.stderr))
    return listening(lambda progress: mention(progress.stage) if progress.stage.startswith("Downloading") else None)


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
