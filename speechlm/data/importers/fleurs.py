"""FLEURS: a folder for each language, with headerless tables and the sound in audio/SPLIT."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speechlm.data import tables
from speechlm.data.importers.job import Job, only
from speechlm.data.manifest import Row
from speechlm.errors import InputError
from speechlm.languages import find_language

_SPLITS = ("train", "dev", "test")
_COLUMNS = 7  # sentence id, file, text as written, normalized text, characters, samples, gender


@dataclass(frozen=True)
class _Reading:
    where: str
    sentence: str
    clip: Path
    text: str


def rows(job: Job) -> Iterator[Row]:
    found = [table for table in job.find("*.tsv") if table.stem in _SPLITS]
    if not found:
        raise InputError(f"found no FLEURS tables, such as train.tsv, in {', '.join(job.sources)}")
    given = not job.split and not any(path.is_dir() for path in job.paths)
    split = None if given else job.choose_split(table.stem for table in found)
    found = [table for table in found if split in (None, table.stem)]
    targets = _targets(job, found) if job.target_language else None
    sources = [table for table in found if not job.target_language or _language(table) != job.target_language]
    if job.language and len({table.parent for table in sources}) > 1:
        sources = [table for table in sources if _language(table) == job.language]
    for table in sources:
        for reading in _readings(job, table):
            target: dict[str, Any] = {} if targets is None else targets.get(reading.sentence, {})
            if targets is not None and not target:
                job.notes.add(f"written without a translation, which {job.target_language} lacks", reading.where)
            cells = {"id": reading.clip.stem, "audio": reading.clip, "text": reading.text}
            yield job.row(reading.where, _language(table), **cells, **target)


def _language(table: Path) -> str | None:
    """From a folder's name such as fr_fr or cmn_hans_cn."""
    code, *region = table.absolute().parent.name.split("_")
    return find_language(code) if region else None


def _targets(job: Job, found: list[Path]) -> dict[str, dict[str, Any]]:
    """The first reading of each sentence in the target language."""
    matching = [table for table in found if _language(table) == job.target_language]
    table = only(matching, f"FLEURS tables for {job.target_language}", "give that language's folder as a source too")
    return {
        each.sentence: {"target_language": job.target_language, "target_text": each.text, "target_audio": each.clip}
        for each in reversed(list(_readings(job, table)))
    }


def _readings(job: Job, table: Path) -> Iterator[_Reading]:
    clips = _clips_folder(job, table)
    for number, line in tables.read_lines(table):
        cells, where = line.split("\t"), f"{table}:{number}"
        if not line.strip():
            continue
        if len(cells) < _COLUMNS or not cells[0].isdigit():
            raise InputError(f"{where}: expected a sentence's number and {_COLUMNS - 1} more cells, between tabs")
        if job.has_text(where, cells[2]):
            yield _Reading(where, cells[0], clips / cells[1], tables.unquoted(cells[2]))


def _clips_folder(job: Job, table: Path) -> Path:
    homes = [job.audio / table.absolute().parent.name, job.audio] if job.audio else [table.parent]
    places = [home / inner / table.stem for home in homes for inner in ("audio", "")]
    return next(filter(Path.is_dir, places), job.audio or places[0])
