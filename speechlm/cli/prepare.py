"""`speechlm prepare`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from speechlm.cli import common
from speechlm.errors import OptionError


def prepare(
    corpus_format: Annotated[
        str,
        typer.Argument(
            metavar="FORMAT",
            help="librispeech, commonvoice, covost2, cvss, fleurs, mustc, kaldi, nemo, lhotse, text, datasets or "
            "manifest.",
        ),
    ],
    sources: Annotated[list[str], typer.Argument(help="The corpus's folders or files.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The manifest: .jsonl, .csv or .tsv, perhaps .gz.")],
    split: Annotated[str | None, typer.Option(help="Default: the one in the output's name, or train.")] = None,
    language: Annotated[str | None, typer.Option(help="Where the corpus does not say, or has several.")] = None,
    target_language: Annotated[str | None, typer.Option(help="The language of the translations.")] = None,
    audio: Annotated[Path | None, typer.Option(help="The folder of the clips, if they were moved.")] = None,
    written: Annotated[bool, typer.Option("--written", help="cvss: take CoVoST 2's punctuated text.")] = False,
    name: Annotated[str | None, typer.Option(help="datasets: the configuration.")] = None,
    revision: Annotated[str | None, typer.Option(help="datasets: the branch or commit.")] = None,
    columns: Annotated[list[str] | None, typer.Option(help="datasets: OURS=THEIRS, such as text=sentence.")] = None,
    quiet: common.QuietOption = False,
) -> None:
    """Turn a corpus into a manifest.

    \b
    speechlm prepare librispeech LibriSpeech -o dev-clean.jsonl
    speechlm prepare covost2 DIR -o train.jsonl
    speechlm prepare kaldi data/train --language Spanish -o train.jsonl
    speechlm prepare text news.en news.fr -o news.jsonl
    """
    from speechlm.data.importers import Job, import_corpus

    job = Job(tuple(sources), output, split, language, target_language, audio, written, name, revision, _named(columns))
    with common.showing_progress(quiet):
        count = import_corpus(corpus_format.lower(), job)
    for line in job.notes.lines():
        common.complain("warning", line)
    if not quiet:
        print(f"Wrote {count} {'row' if count == 1 else 'rows'} to {output}", file=sys.stderr)


def _named(columns: list[str] | None) -> dict[str, str]:
    from speechlm.data.manifest import COLUMNS

    pairs = [pair.strip().partition("=") for given in columns or () for pair in given.split(",")]
    if wrong := ["".join(pair) for pair in pairs if pair[0] not in COLUMNS or not pair[2]]:
        raise OptionError(f"--columns takes OURS=THEIRS, not {wrong[0]!r}; ours are {', '.join(COLUMNS)}")
    return {ours: theirs for ours, _, theirs in pairs}
