"""lhotse manifests: cuts, or recordings with their supervisions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speechlm.data import tables
from speechlm.data.importers.job import Job, needed, span
from speechlm.data.importers.kaldi import decoded_file
from speechlm.data.manifest import Row
from speechlm.data.tables import Record
from speechlm.errors import InputError, OptionError


def rows(job: Job) -> Iterator[Row]:
    files = _files(job)
    recordings = {
        needed(record, "id"): (file, record) for file in files["sources"] for record in tables.read_objects(file)
    }
    for file in files["recording_id"]:
        for supervision in tables.read_objects(file):
            if found := recordings.get(needed(supervision, "recording_id")):
                yield from _supervised(job, *found, supervision, 0)
            else:
                job.notes.add("skipped for having no recording", supervision.where)
    for file in files["type"]:
        for cut in tables.read_objects(file):
            yield from _cut_rows(job, file, cut)


def _files(job: Job) -> dict[str, list[Path]]:
    """Recordings, supervisions and cuts, under the key that tells each kind."""
    files: dict[str, list[Path]] = {"sources": [], "type": [], "recording_id": []}
    for path in job.paths:
        if path.is_dir():
            raise OptionError(f"{path} is a folder; give a file of cuts, or those of recordings and supervisions")
        first = next(tables.read_objects(path), Record("", {"type": None}))
        if not (kinds := [key for key in files if key in first.cells]):
            raise InputError(f"{first.where}: not a lhotse cut, recording or supervision")
        files[kinds[0]].append(path)
    if bool(files["sources"]) != bool(files["recording_id"]):
        raise OptionError("recordings and supervisions go together; give both files")
    return files


def _cut_rows(job: Job, file: Path, cut: Record) -> Iterator[Row]:
    if not cut.cells.get("recording"):
        job.notes.add("skipped for being mixed, padding or features only", cut.where)
        return
    recording = Record(cut.where, needed(cut, "recording", dict))
    supervisions = _parts(cut, "supervisions") if cut.cells.get("supervisions") else []
    whole = Record(cut.where, {**cut.cells, "start": 0})
    for supervision in supervisions or [whole]:
        yield from _supervised(job, file, recording, supervision, needed(cut, "start", int | float))


def _parts(record: Record, name: str) -> list[Record]:
    parts = needed(record, name, list)
    if not parts or not all(isinstance(part, dict) for part in parts):
        raise InputError(f"{record.where}: {name} must be a list of objects")
    return [Record(record.where, part) for part in parts]


def _supervised(job: Job, file: Path, recording: Record, supervision: Record, offset: float) -> Iterator[Row]:
    where, cells = supervision.where, supervision.cells
    # Speed perturbation moves every time away from the file's own.
    transforms = _parts(recording, "transforms") if recording.cells.get("transforms") else []
    if any(transform.cells.get("name") != "Resample" for transform in transforms):
        job.notes.add("skipped for being an augmented copy", where)
    elif cells.get("text") is None or job.has_text(where, cells["text"]):
        clip = job.locate(_source(job, recording, supervision), file)
        times = span(supervision, "start", offset)
        whole = not times["start"] and abs(times["end"] - needed(recording, "duration", int | float)) < 0.001
        known: dict[str, Any] = {name: cells.get(name) for name in ("id", "text", "speaker")}
        yield job.row(where, cells.get("language"), audio=clip, **known | ({} if whole else times))


def _source(job: Job, recording: Record, supervision: Record) -> str:
    """The file that holds the supervision's channel."""
    channel = supervision.cells.get("channel", 0)
    channels = channel if isinstance(channel, list) and channel else [channel]
    for source in _parts(recording, "sources"):
        if channels[0] in (held := needed(source, "channels", list)):
            if len(held) > len(channels):
                job.notes.add("written for one channel of a file whose channels will be averaged", supervision.where)
            kind, name = needed(source, "type"), needed(source, "source")
            if kind not in ("file", "command"):
                raise InputError(f"{source.where}: the sound is of the type {kind!r}; only files are read")
            return decoded_file(source.where, name) if kind == "command" else name
    raise InputError(f"{supervision.where}: the recording has no channel {channels[0]}")
