"""Manifests: one row for each utterance or sentence, with whatever is known about it."""

import csv
import gzip
import json
import math
import os
import re
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from rapidfuzz.distance import OSA

from speechlm.audio import Audio, read_audio
from speechlm.data import tables
from speechlm.data.tables import Record
from speechlm.errors import AudioError, InputError, OutputError, TagError, cause
from speechlm.languages import language_code
from speechlm.storage.files import PathLike, staged

_OVERSHOOT = 0.1  # seconds; corpora round their times, and decoders disagree about the length of an MP3
_DECODING = threading.Lock()  # or each thread that wants a span would decode its recording again


@dataclass(frozen=True)
class Row:
    language: str
    id: str | None = None
    audio: Path | None = None
    text: str | None = None
    speaker: str | None = None
    start: float | None = None  # seconds within `audio`
    end: float | None = None
    target_language: str | None = None
    target_text: str | None = None
    target_audio: Path | None = None
    model_labelled: tuple[str, ...] = ()  # the fields that a model made
    where: str = field(default="", compare=False)  # "file:line", for messages

    def read_audio(self, rate: int) -> Audio:
        if self.audio is None:
            raise AudioError("the row has no audio")
        if self.start is None and self.end is None:
            return read_audio(self.audio, rate)
        whole = _recording(self.audio, rate)
        span = whole.cut(self.start or 0, self.end)
        if not len(span.samples) or (self.end or 0) > whole.seconds + _OVERSHOOT:
            until = "its end" if self.end is None else f"{self.end:g} s"
            raise AudioError(f"{self.audio} lasts {whole.seconds:.2f} s: it has no {self.start or 0:g} s to {until}")
        return Audio(span.samples.copy(), rate)  # a view would keep the whole recording alive

    def read_target_audio(self, rate: int) -> Audio:
        if self.target_audio is None:
            raise AudioError("the row has no target_audio")
        return read_audio(self.target_audio, rate)


def _recording(path: Path, rate: int) -> Audio:
    try:
        status = path.stat()
    except OSError as error:
        raise AudioError(f"cannot read {path}: {cause(error)}") from error
    with _DECODING:
        outcome = _last_recording(path, status.st_size, status.st_mtime_ns, rate)
    if isinstance(outcome, str):
        raise AudioError(outcome)
    return outcome


@lru_cache(maxsize=2)  # threads cross from one recording to the next a little out of order
def _last_recording(path: Path, size: int, modified: int, rate: int) -> Audio | str:
    """A failure is kept too, since a truncated recording takes as long to decode as a whole one."""
    try:
        return read_audio(path, rate)
    except AudioError as error:
        return str(error)


COLUMNS = tuple(column.name for column in fields(Row) if column.name != "where")
# What other toolkits call them. Ignoring one of these would lose a task, or read a whole file for a span.
OTHER_NAMES = {
    "language": ("lang", "locale", "source_language", "source_lang", "src_lang"),
    "audio": ("audio_path", "audio_file", "audio_filepath", "source_audio", "src_audio", "wav", "path", "file"),
    "text": ("sentence", "raw_transcription", "transcript", "transcription", "source_text", "src_text"),
    "speaker": ("speaker_id", "client_id"),
    "start": ("start_time", "start_s", "start_seconds", "begin", "offset"),
    "end": ("end_time", "end_s", "end_seconds", "stop"),
    "target_language": ("target_lang", "tgt_lang"),
    "target_text": ("translation", "tgt_text"),
    "target_audio": ("tgt_audio", "target_audio_path"),
}
# How R, pandas, databases and spreadsheets write a blank. "NA" would otherwise be the Nauru language.
_NO_VALUE = {"NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "None", "\\N"}
_FREE_TEXT = ("id", "text", "target_text", "speaker")


def read_manifest(path: PathLike) -> Iterator[Row]:
    """The rows of a JSON Lines, CSV or TSV file, one at a time. No sound file is opened."""
    folder = Path(path).absolute().parent.resolve()
    for record in tables.read_objects(path) if tables.holds_json(path) else tables.read_table(path, COLUMNS):
        if any(value not in (None, "") for value in record.cells.values()):
            yield parse_row(record, folder)


def parse_row(record: Record, folder: Path) -> Row:
    """A checked row. Relative paths start from `folder`."""
    try:
        cells = {name: record.cells[key] for key, name in _columns(tuple(record.cells)).items()}
        values = {name: _value(name, cell, record, folder) for name, cell in cells.items() if not _blank(name, cell)}
        _check(values)
    except (InputError, TagError) as error:
        raise InputError(f"{record.where}: {error}") from error
    return Row(**values, where=record.where)


@lru_cache(maxsize=256)
def _columns(keys: tuple[str, ...]) -> dict[str, str]:
    """The column that each key stands for, leaving out the keys that stand for none."""
    spelt = {column.replace("_", ""): column for column in COLUMNS} | {"modellabeled": "model_labelled"}
    names = {key: spelt.get(tables.column_name(key).replace("_", "")) for key in keys}
    known = {key: name for key, name in names.items() if name}
    tables.refuse_repeats(list(known.values()), "")
    for key in keys:
        if key not in known and (near := _near_column(tables.column_name(key))) and near not in known.values():
            raise InputError(f"unknown column {key!r}; did you mean {near}?")
    if "start" in names.values() and "end" not in names.values() and "duration" in map(tables.column_name, keys):
        raise InputError("a span is given by start and end, not by start and duration")
    return known


def _near_column(name: str) -> str | None:
    for column in COLUMNS:
        slips = 0 if column == "id" else 1 if len(column) < 8 else 2
        if name in OTHER_NAMES.get(column, ()) or OSA.distance(name, column) <= slips:
            return column
    return None


def _blank(name: str, cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip() or (name not in _FREE_TEXT and cell.strip() in _NO_VALUE)
    return cell is None or cell == [] or (isinstance(cell, float) and math.isnan(cell))


def _value(name: str, cell: Any, record: Record, folder: Path) -> Any:
    if name == "model_labelled":
        return _field_names(cell)
    if isinstance(cell, bool) or not isinstance(cell, str | int | float):
        raise InputError(f"{name} must be text or a number, not {json.dumps(cell, default=str)[:40]}")
    if name in ("start", "end"):
        return _seconds(name, str(cell).strip(), record.decimal_comma)
    # pandas turns a column of whole numbers into floats if one of them is missing.
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    if re.search(r"[\0\ud800-\udfff]", text):
        raise InputError(f"{name} holds a character that is not text: {text[:40]!r}")
    if name.endswith("language"):
        return language_code(text)
    return audio_path(text, folder) if name.endswith("audio") else text.replace("\r\n", "\n")


def _field_names(cell: Any) -> tuple[str, ...]:
    names = tuple(cell) if isinstance(cell, list | tuple) else tuple(re.findall(r"\w+", str(cell)))
    if unknown := [name for name in names if name not in COLUMNS]:
        raise InputError(f"model_labelled lists columns, such as target_text; {unknown[0]!r} is not one")
    return names


def _seconds(name: str, text: str, decimal_comma: bool) -> float:
    if not decimal_comma and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"{name} {text!r} is ambiguous; write {text.replace(',', '.')} or {text.replace(',', '')}")
    # With a decimal mark after it, or as a space, a thousands separator cannot be mistaken.
    grouped = re.fullmatch(r"\d{1,3}(?:(,)\d{3}\.\d+|(\.)\d{3},\d+|(\s)\d{3}(?:[.,]\d+)?)", text)
    digits = text.replace("".join(grouped.groups("")), "") if grouped else text
    try:
        seconds = float(digits.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise InputError(f"{name} must be a number of seconds, such as 1234.5, not {text!r}")
    return seconds


def audio_path(text: str, folder: Path) -> Path:
    """The absolute form of a path as a manifest or a corpus gives it."""
    if re.match(r"\w{2,}://", text):
        raise InputError(f"{text} is a URL; download it and give the file's path")
    if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]|\\\\", text):
        raise InputError(f"{text} is a path on a Windows drive; give it relative to the manifest")
    if "\\" in text and not os.path.lexists(folder / text):
        text = text.replace("\\", "/")
    return Path(os.path.normpath(folder / (Path.home() / text[2:] if text.startswith("~/") else text)))


def _check(values: dict[str, Any]) -> None:
    if "language" not in values:
        raise InputError("the row has no language")
    if not values.keys() & {"text", "audio"}:
        raise InputError("the row has neither text nor audio")
    if values.keys() & {"target_text", "target_audio"} and "target_language" not in values:
        raise InputError("target_text and target_audio need a target_language")
    if values.keys() & {"start", "end"} and "audio" not in values:
        raise InputError("start and end need audio")
    if values.get("end", math.inf) <= values.get("start", 0):
        raise InputError(f"end ({values['end']:g}) must be after start ({values.get('start', 0):g})")


def write_manifest(rows: Iterable[Row], path: PathLike) -> int:
    """Write JSON Lines, or CSV or TSV if the name ends so, and return the number of rows."""
    if Path(path).exists() and not Path(path).is_file():  # renaming would replace a device or a pipe
        raise OutputError(f"cannot write {path}: it is not a file")
    folder, count = Path(path).absolute().parent.resolve(), 0
    separator = {".csv": ",", ".tsv": "\t"}.get(tables.extension(path))
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    with staged(path) as draft, opener(draft, "wt", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter=separator or ",")
        if separator:
            table.writerow(COLUMNS)
        for row in rows:
            cells = _cells(row, folder)
            if separator:
                table.writerow(_table_cell(cells.get(name, ""), separator) for name in COLUMNS)
            else:
                file.write(json.dumps(cells, ensure_ascii=False) + "\n")
            count += 1
    return count


def _cells(row: Row, folder: Path) -> dict[str, Any]:
    values = {name: value for name in COLUMNS if (value := getattr(row, name)) not in (None, ())}
    paths = values.keys() & {"audio", "target_audio"}
    return values | {name: Path(os.path.relpath(values[name], folder)).as_posix() for name in paths}


def _table_cell(value: Any, separator: str) -> str:
    text = " ".join(value) if isinstance(value, tuple) else str(value)
    # In a TSV file a quoted tab cannot be told from two cells that hold a bare quote each.
    return text.replace("\t", " ") if separator == "\t" else text
