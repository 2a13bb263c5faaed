"""Lines, tables and JSON objects from text files, streamed, each with the line that it came from."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, TextIO

from speechlm.errors import InputError, cause
from speechlm.storage.files import PathLike

Lines = Iterator[tuple[int, str]]

_SEPARATORS = "\t,;|"
_MOST_TITLE_LINES = 30
_CHUNK = 1 << 16
_LONGEST_OBJECT = 1 << 24  # characters read ahead before JSON that does not parse is called broken
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]\ufeff\x1a]*")


@dataclass(frozen=True)
class Record:
    where: str
    cells: dict[str, Any]
    decimal_comma: bool = False  # spreadsheets separate with semicolons where the comma is the decimal mark


def extension(path: PathLike) -> str:
    """In lower case, and looking past `.gz`."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def column_name(spelling: str) -> str:
    """`Target Text`, `target-text` and `targetText` are all `target_text`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", spelling).lower()))


@contextmanager
def _opened(path: PathLike, newline: str) -> Iterator[TextIO]:
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError as error:
        raise _not_utf8(path) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {cause(error)}") from error


def _not_utf8(path: PathLike) -> InputError:
    return InputError(f"{path} is not UTF-8 text; save it as UTF-8")


def _lines(path: PathLike, newline: str) -> Lines:
    with _opened(path, newline) as file:
        for number, line in enumerate(file, 1):
            if "\0" in line:  # UTF-16 with no byte-order mark decodes without an error
                raise InputError(f"{path}:{number}: a NUL character, which text never holds; save it as UTF-8")
            yield number, line.lstrip("\ufeff")


def read_lines(path: PathLike) -> Lines:
    """Numbered lines. Only a line feed ends one: corpora have stray carriage returns inside sentences."""
    return ((number, line.rstrip("\r\n")) for number, line in _lines(path, "\n"))


def holds_json(path: PathLike) -> bool:
    """Told from the contents, since a file's name may say anything. An empty file is JSON Lines with no rows."""
    with _opened(path, "") as file:
        start = file.read(_CHUNK)
    return bool(re.match(r"[\s\[\ufeff]*(\{|\]|$)", start)) or extension(path) in (".json", ".jsonl")


def read_objects(path: PathLike) -> Iterator[Record]:
    """The objects of a JSON Lines file or of a JSON array."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    with _opened(path, "\n") as file:
        text, at, line, depth = "", 0, 1, 0
        while True:
            gap = _BETWEEN_OBJECTS.match(text, at)[0]  # type: ignore[index]
            at, line, depth = at + len(gap), line + gap.count("\n"), depth + gap.count("[") - gap.count("]")
            try:
                value, end = decoder.raw_decode(text, at)
            except json.JSONDecodeError as error:
                if len(text) - at < _LONGEST_OBJECT and (more := file.read(max(_CHUNK, len(text) - at))):
                    text, at = text[at:] + more, 0
                    continue
                if at == len(text) and not depth:
                    return
                if "\0" in text:
                    raise _not_utf8(path) from error
                problem = error.msg.removesuffix(" at") if at < len(text) else "its array is cut short"
                raise InputError(f"{path}:{line}: not valid JSON ({problem})") from error
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}:{line}: {cause(error)}") from error
            if not isinstance(value, dict):
                raise InputError(f"{path}:{line}: a row must be a JSON object, not {text[at:end][:40]}")
            yield Record(f"{path}:{line}", value)
            at, line = end, line + text.count("\n", at, end)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        refuse_repeats([key for key, _ in pairs], "")
    return value


def unquoted(cell: str) -> str:
    """For tables that mix both styles: only doubled quotes inside show that the outer ones are not text."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"[^"]*(?:""[^"]*)+"', cell) else cell


def refuse_repeats(names: Sequence[str], where: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{where + ': ' if where else ''}{repeated[0]!r} is given twice")


def read_table(path: PathLike, known: Collection[str], quoting: bool = True) -> Iterator[Record]:
    """Rows by `column_name`, under the first line that names `known` columns.

    Without `quoting` a quote is an ordinary character, as it is in the tables that corpora ship.
    """
    lines = _lines(path, "")
    top = list(islice(lines, _MOST_TITLE_LINES))
    number, separator, header = _find_header(path, top, known)
    refuse_repeats([name for name in header if name in known], f"{path}:{number}")
    width, first_width = max(index for index, name in enumerate(header, 1) if name), None
    body = chain(top[number:], lines)
    for number, cells in _split_rows(path, body, separator, len(header), quoting):
        if column_name(cells[0]) == header[0] and [column_name(cell) for cell in cells] == header:
            continue  # files joined end to end repeat the header
        first_width = first_width or len(cells)
        # A blank cell too many is harmless only if every row has it: otherwise a bare separator has shifted the row.
        if len(cells) > max(len(header), first_width) or any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"{path}:{number}: {len(cells)} cells under {width} columns; put text with {separator!r} in quotes"
            )
        padded = chain(cells, [""] * width)
        yield Record(f"{path}:{number}", dict(zip(header, padded, strict=False)), separator == ";")


def _find_header(path: PathLike, top: list[tuple[int, str]], known: Collection[str]) -> tuple[int, str, list[str]]:
    candidates = []
    for number, line in top:
        splits = {mark: [column_name(cell) for cell in line.split(mark)] for mark in _SEPARATORS}
        counts = {mark: sum(name in known for name in names) for mark, names in splits.items()}
        separator = max(_SEPARATORS, key=counts.__getitem__)
        if counts[separator]:
            cells = next(csv.reader([line[:_CHUNK]], delimiter=separator, skipinitialspace=True))
            candidates.append((counts[separator] < 2, number, separator, [column_name(cell) for cell in cells]))
    if not candidates:
        raise InputError(f"{path}:1: no header; the first row must name the columns, among {', '.join(known)}")
    return min(candidates)[1:]


def _split_rows(
    path: PathLike, lines: Lines, separator: str, width: int, quoting: bool
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not empty."""
    lines = tee(lines, 1)[0]  # can be copied, to look ahead for the end of a quoted cell
    for number, line in lines:
        cells = line.rstrip("\r\n\x1a").split(separator)
        if quoting and '"' in line:
            ahead = (text for _, text in lines.__copy__())  # type: ignore[attr-defined]
            cells, extra = _quoted_row(f"{path}:{number}", line, ahead, separator, width) or (cells, 0)
            next(islice(lines, extra, extra), None)
        if any(cell.strip() for cell in cells):
            yield number, cells


def _quoted_row(
    where: str, line: str, ahead: Iterator[str], separator: str, width: int
) -> tuple[list[str], int] | None:
    """A row's cells and the number of further lines that it takes, or None if its quotes are part of the text."""
    reader = csv.reader(chain([line], ahead), delimiter=separator, strict=True, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        if separator == "\t":
            return None
        raise InputError(f'{where}: a quote is not closed where its cell ends; write " inside a cell as ""') from error
    extra = reader.line_num - 1
    if separator == "\t":
        # Two bare quotes can pass for one quoted cell, which then holds the tabs that stood between them.
        swallowed = any("\t" in cell for cell in cells) and (extra or line.count("\t") < width)
        if swallowed or (extra and any(cell.strip() for cell in cells[width:])):
            return None
    return cells, extra
