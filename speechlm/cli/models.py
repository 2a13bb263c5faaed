"""`speechlm tags` and `speechlm export`."""

from pathlib import Path
from typing import Annotated

import typer

import speechlm
from speechlm.cli.common import ModelOption, QuietOption, showing_progress


def tags(model: ModelOption = None) -> None:
    """List the tags that a model knows."""
    print("\n".join(speechlm.load(model).tags))


def export(
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    model: ModelOption = None,
    compact: Annotated[bool, typer.Option("--compact", help="Keep only what differs from hub weights.")] = False,
    quiet: QuietOption = False,
) -> None:
    """Write a self-contained model that runs with no network."""
    with showing_progress(quiet):
        speechlm.load(model).save(folder, compact=compact)
