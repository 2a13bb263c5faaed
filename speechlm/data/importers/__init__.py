"""Corpora, in the layouts that they are published in, as manifests."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from speechlm.data import tables
from speechlm.data.importers import commonvoice, covost, fleurs, kaldi, lhotse, librispeech, mustc, nemo, text
from speechlm.data.importers.job import Job
from speechlm.data.manifest import Row, read_manifest, write_manifest
from speechlm.data.sources import DatasetSource, dataset_manifest, skipped_rows
from speechlm.errors import InputError, OptionError, OutputError
from speechlm.languages import language_code
from speechlm.progress import report

__all__ = ["IMPORTERS", "Job", "import_corpus"]


def _manifests(job: Job) -> Iterator[Row]:
    for path in job.paths:
        yield from read_manifest(path)


def _datasets(job: Job) -> Iterator[Row]:
    settings = {name: getattr(job, name) for name in ("name", "revision", "language", "target_language", "columns")}
    for dataset in job.sources:
        source = DatasetSource(dataset=dataset, split=job.named_split(), **settings)
        manifest = dataset_manifest(source, job.output.with_name(f"{job.output.name.split('.')[0]}.data"))
        for where in skipped_rows(manifest):
            job.notes.add("skipped for having neither text nor audio", where)
        yield from read_manifest(manifest)


# format: (its importer, the options that it takes)
IMPORTERS: dict[str, tuple[Callable[[Job], Iterator[Row]], str]] = {
    "librispeech": (librispeech.rows, "split language"),
    "commonvoice": (commonvoice.rows, "split language audio"),
    "covost2": (covost.covost_rows, "split language target_language audio"),
    "cvss": (covost.cvss_rows, "split language audio written"),
    "fleurs": (fleurs.rows, "split language target_language audio"),
    "mustc": (mustc.rows, "split language target_language audio"),
    "kaldi": (kaldi.rows, "language audio"),
    "nemo": (nemo.rows, "language audio"),
    "lhotse": (lhotse.rows, "language audio"),
    "text": (text.rows, "language target_language"),
    "datasets": (_datasets, "split language target_language name revision columns"),
    "manifest": (_manifests, ""),
}
_OPTIONS = sorted({option for _, options in IMPORTERS.values() for option in options.split()})


def import_corpus(corpus_format: str, job: Job) -> int:
    """Write `job.output` and return its number of rows. Whatever deserves a warning is left in `job.notes`."""
    if corpus_format not in IMPORTERS:
        raise OptionError(f"unknown format {corpus_format!r}; choose from {', '.join(IMPORTERS)}")
    importer, options = IMPORTERS[corpus_format]
    if unused := [name for name in _OPTIONS if getattr(job, name) and name not in options.split()]:
        raise OptionError(f"--{unused[0].replace('_', '-')} does not apply to {corpus_format}")
    if job.audio and not job.audio.is_dir():
        raise InputError(f"--audio {job.audio} is not a folder")
    _check_output(job)
    job = replace(
        job,
        language=job.language and language_code(job.language),
        target_language=job.target_language and language_code(job.target_language),
    )
    return write_manifest(_checked(importer(job), job), job.output)


def _check_output(job: Job) -> None:
    output = job.output
    if tables.extension(output) not in (".jsonl", ".json", ".csv", ".tsv"):
        raise OptionError(f"cannot write a manifest to {output}: the name must end in .jsonl, .csv or .tsv")
    if not os.path.isfile(output):  # noqa: PTH113 - Path.is_file raises where the parent cannot be read
        return
    if any(Path(source).exists() and output.samefile(source) for source in job.sources):
        raise OutputError(f"{output} is an input; choose another name for the output")
    # This protects the tables inside a corpus's folder, whether or not this run reads them.
    try:
        next(read_manifest(output), None)
    except InputError as error:
        raise OutputError(f"{output} exists and is not a manifest; choose another name for the output") from error


def _checked(rows: Iterable[Row], job: Job) -> Iterator[Row]:
    count = 0
    for count, row in enumerate(rows, 1):
        report("Writing rows", count)
        if missing := [clip for clip in (row.audio, row.target_audio) if clip and not os.path.isfile(clip)]:  # noqa: PTH113
            job.notes.add("written with a missing clip", missing[0])
        yield row
    if not count:
        raise InputError("; ".join([f"found no usable rows in {', '.join(job.sources)}", *job.notes.lines()]))
