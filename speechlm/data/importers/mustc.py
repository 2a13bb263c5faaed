"""MuST-C: en-TARGET/data/SPLIT has whole talks in wav/, and their segments, text and translation in txt/."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from speechlm.data import tables
from speechlm.data.importers.job import Job, needed, only, span
from speechlm.data.importers.text import side_by_side
from speechlm.data.manifest import Row
from speechlm.errors import InputError
from speechlm.languages import find_language

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def rows(job: Job) -> Iterator[Row]:
    found = [file for file in job.find("*.yaml") if file.absolute().parent.name == "txt"]
    if not found:
        raise InputError(f"found no MuST-C segments (SPLIT/txt/SPLIT.yaml) in {', '.join(job.sources)}")
    splits = {file.stem for file in found}
    if job.split or len(splits) > 1 or job.named_split():
        split = job.choose_split(splits | ({"test"} if "tst-COMMON" in splits else set()))
        found = [file for file in found if file.stem == (split if split in splits else "tst-COMMON")]
    source = job.language or "en"
    translations = [
        text
        for file in found
        for text in sorted(file.parent.glob(f"{file.stem}.*"))
        if (code := find_language(text.suffix[1:])) not in (None, source) and job.target_language in (None, code)
    ]
    yield from _segments(job, only(translations, "MuST-C translations", "choose with --target-language"), source)


def _segments(job: Job, translation: Path, source: str) -> Iterator[Row]:
    segments = translation.with_suffix(".yaml")
    talks = job.audio or segments.absolute().parent.parent / "wav"
    for number, (entry, text, target) in side_by_side(segments, translation.with_suffix(f".{source}"), translation):
        record = _record(f"{segments}:{number}", entry)
        if job.has_text(record.where, text, target):
            talk = talks / needed(record, "wav")
            yield job.row(
                record.where,
                source,
                id=f"{talk.stem}_{number}",
                audio=talk,
                **span(record, "offset"),
                text=text,
                speaker=record.cells.get("speaker_id"),
                target_language=translation.suffix[1:],
                target_text=target,
            )


def _record(where: str, line: str) -> tables.Record:
    """The file has a segment on each line. Parsing it whole would take gigabytes and lose the line numbers."""
    try:
        (cells,) = yaml.load(line, _LOADER)
        return tables.Record(where, dict(cells))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{where}: expected one segment, as in - {{duration: 1.5, offset: 0, wav: a.wav}}") from error
