"""`speechlm train`."""

import importlib.util
import logging
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from speechlm.cli.common import QuietOption, complain, showing_progress
from speechlm.errors import Interrupted, OptionError, TrainingError

_EXTRA = ("accelerate", "matplotlib", "peft", "pyarrow", "sklearn", "tensorboard")


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            complain("warning", record.getMessage())
        else:
            print(record.getMessage(), file=sys.stderr)


def train(
    config: Annotated[Path, typer.Argument(help="A YAML file; configs/ has several to start from.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="Such as decoder.training.steps=500.")] = None,
    stage: Annotated[
        list[str] | None,
        typer.Option(help="Run only this one: text, tokenizer, tokens, splicing, decoder, renderer or evaluate."),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Fetch every part, and estimate memory and disk.")] = False,
    quiet: QuietOption = False,
) -> None:
    """Train a model. Finished stages are skipped, and an unfinished one resumes."""
    if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
        raise TrainingError(f'training needs {missing[0]}: pip install ".[train]"')
    from speechlm.storage.yaml_settings import read_settings
    from speechlm.training.config import STAGES, Config

    settings = read_settings(Config, config, overrides or ())
    if unknown := [name for name in stage or () if name not in STAGES]:
        raise OptionError(f"there is no stage {unknown[0]}; the stages are {', '.join(STAGES)}")
    first = os.environ.get("RANK", "0") == "0"
    log = logging.getLogger("speechlm")
    log.handlers, log.propagate = [_ToStderr()], False
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    # DeepSpeed prints to stdout, which is kept for the result.
    with redirect_stdout(sys.stderr), showing_progress(quiet or not first):
        from speechlm.training import cluster, estimate, pipeline

        try:
            result = "\n".join(estimate.check(settings)) if check else pipeline.train(settings, stage or ())
        except Interrupted as stop:
            complain("interrupted", stop)
            cluster.disband()
            raise typer.Exit(143) from stop
        cluster.disband()
    if result:
        print(result)
