"""Hugging Face datasets, written out as manifests."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import Field, field_validator

from speechlm.audio import read_audio
from speechlm.data.manifest import COLUMNS, OTHER_NAMES, Row, parse_row, write_manifest
from speechlm.data.tables import Record
from speechlm.errors import InputError, OptionError, OutputError, SpeechLMError, cause
from speechlm.languages import language_code
from speechlm.progress import report
from speechlm.storage.files import read_text, staged
from speechlm.storage.settings import Settings

_BATCH = 32  # rows in memory at once, each with its sound
_FILES_A_FOLDER = 10_000
_BUILDERS = {".parquet": "parquet", ".arrow": "arrow", ".jsonl": "json", ".json": "json", ".csv": "csv"}


class DatasetSource(Settings):
    dataset: str  # a hub name, or a local folder or file
    name: str | None = None
    split: str | None = None  # by default the only one, or train
    revision: str | None = None
    language: str | None = None
    target_language: str | None = None
    columns: dict[str, str] = Field(default_factory=dict)  # our field: their column, with a dot to look inside one

    @field_validator("language", "target_language")
    @classmethod
    def _as_code(cls, spelling: str | None) -> str | None:
        return spelling and language_code(spelling)

    @field_validator("columns")
    @classmethod
    def _our_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        if unknown := [name for name in columns if name not in COLUMNS]:
            raise OptionError(f"{unknown[0]!r} is not a manifest column; they are {', '.join(COLUMNS)}")
        return columns


def dataset_manifest(source: DatasetSource, folder: Path) -> Path:
    """The manifest of a dataset. Each source gets a folder of its own inside `folder`, which is filled once."""
    home = folder.resolve() / _key(source)
    if not home.is_dir():
        try:
            home.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{home}.lock"):
                if not home.is_dir():
                    _materialize(source, home)
        except OSError as error:
            raise OutputError(f"cannot write {folder}: {cause(error)}") from error
    return home / "manifest.jsonl"


def skipped_rows(manifest: Path) -> list[str]:
    """The rows that `dataset_manifest` left out for having neither text nor audio."""
    return read_text(manifest.with_name("skipped.txt")).splitlines()


def _key(source: DatasetSource) -> str:
    digest = hashlib.sha256(repr(sorted({**dict(source), "columns": sorted(source.columns.items())}.items())).encode())
    if (local := Path(source.dataset).resolve()).exists():
        for file in filter(Path.is_file, [local, *sorted(local.rglob("*"))]):
            digest.update(repr((file, file.stat().st_size, file.stat().st_mtime_ns)).encode())
    return re.sub(r"\W+", "-", local.name)[:40] + "-" + digest.hexdigest()[:12]


def _materialize(source: DatasetSource, home: Path) -> None:
    if home.is_relative_to(Path(source.dataset).resolve()):
        raise OutputError(f"cannot write inside the dataset {source.dataset}: the new files would become part of it")
    with staged(home) as draft:
        draft.mkdir()
        skipped: list[str] = []
        if not write_manifest(_rows(source, draft, skipped), draft / "manifest.jsonl"):
            raise InputError(f"the dataset {source.dataset} has no rows with text or audio")
        (draft / "skipped.txt").write_text("".join(f"{where}\n" for where in skipped), encoding="utf-8")
        source.write(draft / "source.json")


def _rows(source: DatasetSource, draft: Path, skipped: list[str]) -> Iterator[Row]:
    local = Path(source.dataset).resolve()
    given = source.model_dump(include={"language", "target_language"}, exclude_none=True)
    columns: dict[str, str] = {}
    for index, example in enumerate(_examples(source)):
        report(f"Reading {source.dataset}", index)
        columns = columns or _columns(source, example)
        where = f"{source.dataset}, row {index}"
        cells = {ours: example.get(theirs) for ours, theirs in columns.items()} | given
        for name in cells.keys() & {"audio", "target_audio"}:
            cells[name] = _sound_file(cells[name], draft / name / str(index // _FILES_A_FOLDER) / str(index))
        if cells.get("audio") or str(cells.get("text") or "").strip():
            yield parse_row(Record(where, cells), local.parent if local.is_file() else local)
        else:
            skipped.append(where)


def _columns(source: DatasetSource, example: dict[str, Any]) -> dict[str, str]:
    """Those that were asked for, then those with our names or the usual other ones."""
    offer = f"it has {', '.join(name for name, value in example.items() if not name.endswith(('.bytes', '.path')))}"
    if missing := [theirs for theirs in source.columns.values() if theirs not in example]:
        raise InputError(f"the dataset {source.dataset} has no column {missing[0]!r}; {offer}")
    columns = dict(source.columns)
    inside = {"text": f"translation.{source.language}", "target_text": f"translation.{source.target_language}"}
    for ours in COLUMNS:
        if ours.startswith("target_") and not (source.target_language or "target_language" in {*columns, *example}):
            continue
        # Another name for a time may count samples or milliseconds, so it is used only when asked for.
        names = (inside.get(ours), ours, *(() if ours in ("start", "end") else OTHER_NAMES.get(ours, ())))
        if found := [name for name in names if name and name in example and name not in columns.values()]:
            columns.setdefault(ours, found[0])
    if not columns.keys() & {"text", "audio"}:
        raise InputError(f"name the text or audio column of the dataset {source.dataset}; {offer}")
    if source.target_language and not columns.keys() & {"target_text", "target_audio"}:
        raise InputError(f"name the target_text or target_audio column of the dataset {source.dataset}; {offer}")
    if not source.language and "language" not in columns:
        raise InputError(f"give the language of the dataset {source.dataset}, or name its column; {offer}")
    return columns


def _sound_file(cell: Any, stem: Path) -> Any:
    """The path of a cell's sound, which is first written out if the dataset holds it."""
    if not isinstance(cell, dict):
        return cell
    data, suffix = cell.get("bytes"), Path(cell.get("path") or "").suffix
    if not data and cell.get("array") and cell.get("sampling_rate"):
        data, suffix = read_audio(cell, cell["sampling_rate"]).encode("wav"), ".wav"
    if not data:
        return cell.get("path")
    stem.parent.mkdir(parents=True, exist_ok=True)
    file = stem.with_suffix(suffix if re.fullmatch(r"\.\w{1,5}", suffix) else "")
    file.write_bytes(data)
    return str(file)


def _examples(source: DatasetSource) -> Iterator[dict[str, Any]]:
    try:
        import datasets
    except ImportError as error:
        raise InputError('reading a dataset needs the datasets package: pip install ".[datasets]"') from error
    try:
        dataset = _open(source, datasets)
        features = dataset.features or {}
        for column in [name for name, feature in features.items() if isinstance(feature, datasets.Audio)]:
            dataset = dataset.cast_column(column, datasets.Audio(decode=False))
        labels = {name: feature.names for name, feature in features.items() if isinstance(feature, datasets.ClassLabel)}
        # Arrow batches skip the decoders of every other column too.
        for batch in dataset.with_format("arrow").iter(_BATCH):
            yield from (_flattened(example, labels) for example in batch.to_pylist())
    except SpeechLMError:
        raise
    except Exception as error:  # the library lets through the errors of every format and file system
        raise InputError(f"cannot read the dataset {source.dataset}: {cause(error)}") from error


def _open(source: DatasetSource, datasets: Any) -> Any:
    local = Path(source.dataset)
    if int(datasets.__version__.split(".")[0]) < 4:
        raise InputError("datasets before version 4 can run a dataset's own code: pip install -U datasets")
    if (local / "state.json").is_file():
        return datasets.load_from_disk(str(local), keep_in_memory=False)
    if (local / "dataset_dict.json").is_file():
        splits = datasets.load_from_disk(str(local), keep_in_memory=False)
    elif local.is_file() and local.suffix in _BUILDERS:
        return datasets.load_dataset(_BUILDERS[local.suffix], data_files=str(local), split="train", streaming=True)
    elif not local.exists() and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", source.dataset):
        raise InputError(f"{source.dataset} is neither a folder nor a hub name")
    else:
        splits = datasets.load_dataset(source.dataset, source.name, revision=source.revision, streaming=True)
    split = source.split or (next(iter(splits)) if len(splits) == 1 else "train")
    split = "validation" if split == "dev" and split not in splits else split
    if split not in splits:
        raise InputError(
            f"the dataset {source.dataset} has no split {source.split or split}; it has {', '.join(splits)}"
        )
    return splits[split]


def _flattened(example: dict[str, Any], labels: dict[str, list[str]]) -> dict[str, Any]:
    """With classes by name, the parts of each nested column under dotted names, and remote sound fetched."""
    from datasets.utils.file_utils import xopen

    flat = dict(example)
    for name, value in example.items():
        if name in labels:
            flat[name] = labels[name][value] if value is not None and value >= 0 else None
        elif isinstance(value, dict):
            if "bytes" in value and not value["bytes"] and (value.get("path") or "").startswith(("hf://", "zip://")):
                with xopen(value["path"], "rb") as file:
                    value["bytes"] = file.read()
            flat.update({f"{name}.{key}": part for key, part in value.items()})
    return flat
