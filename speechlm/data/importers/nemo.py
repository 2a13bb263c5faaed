"""NeMo manifests."""

from collections.abc import Iterator
from typing import Any

from speechlm.data import tables
from speechlm.data.importers.job import Job, needed, span
from speechlm.data.manifest import Row
from speechlm.languages import find_language


def rows(job: Job) -> Iterator[Row]:
    for path in job.paths:
        for record in tables.read_objects(path):
            cells = record.cells
            clip = job.locate(needed(record, "audio_filepath"), path)
            source, target = cells.get("source_lang") or cells.get("lang") or job.language, cells.get("target_lang")
            text = cells.get("text", cells.get("answer"))
            if text is not None and not job.has_text(record.where, text):
                continue
            # In a row for translation, the one text is in the target language.
            translates = target and find_language(str(target)) != find_language(str(source))
            texts = {"target_language": target, "target_text": text} if translates else {"text": text}
            speaker = cells.get("speaker", cells.get("speaker_id"))
            yield job.row(record.where, source, audio=clip, speaker=speaker, **texts, **_span(record))


def _span(record: tables.Record) -> dict[str, Any]:
    """With no offset, the duration is only the file's own, rounded."""
    if record.cells.get("offset") is None:
        return {}
    return span(record, "offset") if record.cells.get("duration") else {"start": record.cells["offset"]}
