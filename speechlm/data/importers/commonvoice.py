"""Common Voice: a folder for each language, with a table for each split and the sound in clips/."""

from collections.abc import Iterator
from pathlib import Path

from speechlm.data import tables
from speechlm.data.importers.job import Job, needed
from speechlm.data.manifest import Row
from speechlm.errors import InputError
from speechlm.languages import find_language

_SPLITS = ("train", "dev", "test", "validated", "invalidated", "other")


def rows(job: Job) -> Iterator[Row]:
    for table in _chosen_tables(job):
        clips = clips_folder(job, table)
        for record in read_clips(table):
            name, text = needed(record, "path"), tables.unquoted(needed(record, "sentence"))
            if job.has_text(record.where, text):
                language = record.cells.get("locale") or _clip_language(name)
                speaker = record.cells.get("client_id")
                yield job.row(
                    record.where, language, id=Path(name).stem, audio=clips / name, text=text, speaker=speaker
                )


def _chosen_tables(job: Job) -> list[Path]:
    if not job.split and not any(path.is_dir() for path in job.paths):
        return job.paths
    found = [table for table in job.find("*.tsv") if table.stem in _SPLITS]
    if job.language and len({table.parent for table in found}) > 1:
        found = [table for table in found if find_language(table.absolute().parent.name) == job.language]
    if not found:
        raise InputError(f"found no Common Voice tables, such as train.tsv, in {', '.join(job.sources)}")
    split = job.choose_split(table.stem for table in found)
    return [table for table in found if table.stem == split]


def _clip_language(name: str) -> str | None:
    """Early releases have no locale column, but name their clips common_voice_LOCALE_NUMBER."""
    return find_language(name.split("_")[2]) if name.startswith("common_voice_") else None


def read_clips(table: Path) -> Iterator[tables.Record]:
    return tables.read_table(table, ("path", "sentence", "client_id", "locale"), quoting=False)


def clips_folder(job: Job, table: Path) -> Path:
    return job.audio or table.parent / "clips"
