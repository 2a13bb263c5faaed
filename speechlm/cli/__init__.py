"""The `speechlm` command. Each subcommand imports what it needs when it runs, so that help comes at once."""

import io
import sys
from typing import Annotated

import typer

from speechlm.cli import dub, evaluate, models, prepare, run, serve, stream, synthesize, train
from speechlm.cli.common import complain
from speechlm.errors import OptionError, SpeechLMError, TagError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(run.run)
app.command()(dub.dub)
app.command()(stream.stream)
app.command()(serve.serve)
app.command()(evaluate.evaluate)
app.command()(prepare.prepare)
app.command()(synthesize.synthesize)
app.command()(train.train)
app.command()(models.tags)
app.command()(models.export)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"speechlm {version('speechlm')}")
        raise typer.Exit


@app.callback()
def _speechlm(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Recognize, translate and speak with one model, in the speaker's own voice."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # as in every file that is written, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(prog_name="speechlm")
    except SpeechLMError as error:
        complain("error", error)
        sys.exit(2 if isinstance(error, TagError | OptionError) else 1)
