"""Token sets: a corpus as units, codes and normalized text, in memory-mapped Arrow shards."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from speechlm.data.manifest import Row
from speechlm.errors import InputError, cause
from speechlm.storage.files import staged

FORMAT = 1
Grid = NDArray[np.int64]  # (time, levels)

_NUMBERS = pa.list_(pa.uint16())  # a grid, row after row
_SIDE = {
    "language": pa.string(),
    "text": pa.string(),
    "speaker": pa.string(),
    "units": _NUMBERS,
    "altered": pa.list_(_NUMBERS),
    "codes": _NUMBERS,
}
_PREFIXES = ("", "target_")
_SCHEMA = pa.schema([(prefix + name, kind) for prefix in _PREFIXES for name, kind in _SIDE.items()])
_COLUMNS = _SCHEMA.names


@dataclass(frozen=True, eq=False)
class Side:
    """One language's half of a row."""

    language: str | None = None
    text: str | None = None
    speaker: str | None = None
    units: Grid | None = None
    altered: Sequence[Grid] = field(default_factory=list)  # the units of noisier or faster copies, for input only
    codes: Grid | None = None


Pair = tuple[Side, Side]


@dataclass(frozen=True)
class Header:
    fingerprint: str | None  # of the tokenizer that made the units
    unit_levels: int = 1
    code_levels: int = 1
    format: int = FORMAT


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:06}.arrow"


def write_shard(path: Path, pairs: Sequence[Pair], header: Header, problems: Sequence[str] = ()) -> None:
    """`problems` says which clips were left out, and why."""

    def cell(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.ravel().astype(np.uint16)
        return list(map(cell, value)) if isinstance(value, list) else value

    columns = {
        prefix + name: pa.array([cell(getattr(pair[half], name)) for pair in pairs], kind)
        for half, prefix in enumerate(_PREFIXES)
        for name, kind in _SIDE.items()
    }
    write_table(path, pa.table(columns, metadata={"problems": json.dumps(list(problems))}), header)


def write_table(path: Path, table: Any, header: Header, compression: str | None = None) -> None:
    """A compressed table is read into memory, and not mapped."""
    table = table.replace_schema_metadata({"header": json.dumps(vars(header)), **_notes(table)})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with staged(path) as draft, pa.ipc.new_file(str(draft), table.schema, options=options) as writer:
        writer.write_table(table)


class TokenSet:
    """Sides are numbered so that row i has 2i and 2i + 1, and `index ^ 1` is the other half."""

    def __init__(self, folders: Path | Sequence[Path], fingerprint: str | None) -> None:
        """Several folders are read as one set. Text with no units goes with any tokenizer."""
        self._arguments = (folders, fingerprint)
        shards = [_shard_paths(folder) for folder in ([folders] if isinstance(folders, Path) else folders)]
        self._origins = [number for number, paths in enumerate(shards) for _ in paths]
        self._tables = [open_table(path, fingerprint) for paths in shards for path in paths]
        self._headers = list(map(table_header, self._tables))
        self._ends = np.cumsum([0, *(2 * len(table) for table in self._tables)])
        self._whole = pa.concat_tables([_SCHEMA.empty_table(), *self._tables])  # with no copy made

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenSet, self._arguments  # a worker process maps the files again, and is not sent their contents

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: int) -> Side:
        shard = int(np.searchsorted(self._ends, index, side="right")) - 1
        row, half = divmod(int(index - self._ends[shard]), 2)
        cells = {name: self._tables[shard].column(_PREFIXES[half] + name)[row] for name in _SIDE}
        header = self._headers[shard]

        def grid(cell: Any, levels: int) -> Any:
            return cell.values.to_numpy().astype(np.int64).reshape(-1, levels) if cell.is_valid else None

        return Side(
            **{name: cells[name].as_py() for name in ("language", "text", "speaker")},
            units=grid(cells["units"], header.unit_levels),
            altered=[grid(cell, header.unit_levels) for cell in cells["altered"].values],
            codes=grid(cells["codes"], header.code_levels),
        )

    def has(self, name: str) -> NDArray[np.bool_]:
        """For every side, whether it has this field."""
        return self._by_side(name, lambda column: column.is_valid().to_numpy(), bool)

    def audible(self) -> NDArray[np.bool_]:
        """For every side, whether it has units to be heard: its own, or only altered ones, as spliced speech is."""
        copies = self._by_side("altered", lambda column: pc.list_value_length(column).to_numpy(), bool)
        return self.has("units") | copies

    def characters(self) -> NDArray[np.int32]:
        """For every side, the length of its text."""
        return self._by_side("text", lambda column: pc.utf8_length(column).fill_null(0).to_numpy(), np.int32)

    def origins(self) -> NDArray[np.int64]:
        """For every side, the number of its folder."""
        return np.repeat(np.array(self._origins, np.int64), np.diff(self._ends))

    def labels(self, name: str) -> tuple[NDArray[np.int32], list[str]]:
        """For every side, the number of its language or speaker, or -1; and the names in the order of the numbers."""
        found = {value for prefix in _PREFIXES for value in pc.unique(self._whole[prefix + name]).to_pylist()}
        names = sorted(found - {None})
        known = pa.array(names, pa.string())
        return self._by_side(name, lambda column: pc.index_in(column, known).fill_null(-1).to_numpy(), np.int32), names

    def problems(self) -> Iterator[str]:
        for table in self._tables:
            yield from json.loads(table.schema.metadata[b"problems"])

    def _by_side(self, name: str, convert: Any, dtype: Any) -> Any:
        return np.stack([convert(self._whole[prefix + name]) for prefix in _PREFIXES], 1).ravel().astype(dtype)


def text_rows(folder: Path) -> Iterator[Row]:
    """The languages and texts of a token set, whichever tokenizer made it."""
    if not (paths := _shard_paths(folder)):
        raise InputError(f"{folder} is a folder, and not a token set: it has no .arrow files; name a manifest")
    for path in paths:
        yield from _rows(_read(path), path)


def copy_rows(source: Path, target: Path, wanted: Callable[[Row], bool]) -> None:
    """Codes are left behind, since a token set does not say which codec made them."""
    for path in _shard_paths(source):
        table = _read(path)
        table = table.filter(pa.array(map(wanted, _rows(table, path)), pa.bool_()))
        for name in (prefix + "codes" for prefix in _PREFIXES):
            table = table.set_column(table.column_names.index(name), name, pa.nulls(len(table), _NUMBERS))
        write_table(target / path.name, table, table_header(table))


def open_table(path: Path, fingerprint: str | None, columns: Sequence[str] = _COLUMNS) -> Any:
    table = _read(path, columns)
    if table_header(table).fingerprint not in (None, fingerprint):
        raise InputError(f"{path} holds the units of another tokenizer")
    return table


def table_header(table: Any) -> Header:
    return Header(**json.loads(table.schema.metadata[b"header"]))


def _notes(table: Any) -> dict[str, bytes]:
    return {key.decode(): value for key, value in (table.schema.metadata or {}).items() if key != b"header"}


def _shard_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.arrow"))


def _rows(table: Any, path: Path) -> Iterator[Row]:
    texts = table.select([prefix + name for prefix in _PREFIXES for name in ("language", "text")])
    for number, cells in enumerate(texts.to_pylist(), 1):
        yield Row(**cells, id=f"{path.name}:{number}", where=f"{path}, row {number}")


def _read(path: Path, columns: Sequence[str] = _COLUMNS) -> Any:
    try:
        with pa.memory_map(str(path)) as file:
            table = pa.ipc.open_file(file).read_all().select(columns)
        header = table_header(table)
    except OSError as error:
        raise InputError(f"cannot read {path}: {cause(error)}") from error
    except (pa.ArrowException, KeyError, TypeError) as error:
        remedy = "if a training stage made it, delete that stage's folder"
        raise InputError(f"{path} is damaged or of another kind ({cause(error)}); {remedy}") from error
    if header.format != FORMAT:
        raise InputError(f"{path} has format {header.format}, and this release reads {FORMAT}; upgrade speechlm")
    return table
