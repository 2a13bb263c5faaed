"""Rows from a manifest, or from text as people keep it: columns named for languages, pairs, or plain lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from speechlm.data import tables
from speechlm.data.importers import text
from speechlm.data.importers.job import Job, Notes
from speechlm.data.manifest import COLUMNS, OTHER_NAMES, Row, parse_row
from speechlm.errors import InputError, OptionError
from speechlm.languages import find_language

_TOP = 30  # lines in which a header is looked for
_ALIASES = {
    **{name: column for column in COLUMNS if "text" in column or "language" in column for name in OTHER_NAMES[column]},
    **dict.fromkeys(("source", "src"), "text"),
    **dict.fromkeys(("target", "tgt"), "target_text"),
}


@dataclass(frozen=True)
class Inputs:
    """One file, or two of parallel lines. The languages are codes, for the rows that do not say theirs."""

    paths: tuple[Path, ...]
    language: str | None = None
    target_language: str | None = None
    notes: Notes = field(default_factory=Notes)

    def __iter__(self) -> Iterator[Row]:
        if absent := [path for path in self.paths if not path.is_file()]:
            raise InputError(f"{absent[0]} {'is not a file' if absent[0].exists() else 'does not exist'}")
        return map(self._aimed, self._rows())

    def _rows(self) -> Iterator[Row]:
        path = self.paths[0]
        lines = [line for _, line in islice(tables.read_lines(path), _TOP)]
        top = [part for line in lines for part in line.split("\r")][:_TOP]
        # A sentence may start with a bracket, but not with {" as well.
        json = tables.extension(path) in (".json", ".jsonl") or ('"' in "".join(top) and tables.holds_json(path))
        header = None if json else self._header(top)
        if (json or header) and len(self.paths) > 1:
            raise OptionError(f"give one manifest; `speechlm prepare manifest` joins {path} with others")
        if json or header:
            folder = path.absolute().parent.resolve()
            records = tables.read_table(path, header) if header else tables.read_objects(path)
            filled = (record for record in records if any(cell not in (None, "") for cell in record.cells.values()))
            return (parse_row(replace(record, cells=self._cells(record)), folder) for record in filled)
        if len(lines) == 1 < len(top):
            raise InputError(f"{path} ends its lines with carriage returns alone; save it with line feeds")
        return self._headless([line.strip() for line in top if line.strip()])

    def _headless(self, top: list[str]) -> Iterator[Row]:
        path, tabs = self.paths[0], any("\t" in line for line in top)
        if top and not tabs and tables.extension(path) in (".csv", ".tsv"):
            raise InputError(f"{path} has no tabs, so it needs a header, such as text,target_text or en,fr")
        target = self.target_language if tabs or len(self.paths) > 1 else None
        rows = text.rows(Job(tuple(map(str, self.paths)), Path(), None, self.language, target, notes=self.notes))
        if not tabs:
            return rows
        all_quoted = all(re.fullmatch(r'".*"\t".*"', line) for line in top)

        def bare(cell: str | None) -> str | None:
            if cell and all_quoted and cell[0] == cell[-1] == '"':
                return cell[1:-1].replace('""', '"')
            return cell and tables.unquoted(cell)

        return (replace(row, text=bare(row.text), target_text=bare(row.target_text)) for row in rows)

    def _header(self, top: list[str]) -> set[str] | None:
        """A sentence may be the one word "End", or "No", so one known name proves nothing below the first line."""
        for number, line in enumerate(line for line in top if line.strip()):
            for mark in "\t,;|":
                cells = [cell for raw in line.split(mark) if (cell := raw.strip().strip('"'))]
                names = {tables.column_name(cell): cell for cell in cells if cell[-1] not in ".!?"}
                columns = {_ALIASES.get(name, name) for name in names} & set(COLUMNS)
                languages = set(_languages(names).values())
                if columns & {"text", "audio"} and (len(columns) > 1 or not number):
                    return set(names)
                only_names = len(names) == len(cells) and all(" " not in names[name] for name in names.keys() - columns)
                if len(languages) > 1 and only_names and self.language in (None, *languages):
                    return set(names)
        return None

    def _cells(self, record: tables.Record) -> dict[str, Any]:
        cells = {tables.column_name(key): cell for key, cell in record.cells.items()}
        if isinstance(cells.get("translation"), dict):  # as on the Hugging Face hub
            cells |= cells.pop("translation")
        for alias, column in _ALIASES.items():
            if alias in cells and column not in cells:
                cells[column] = cells.pop(alias)
        if not cells.keys() & {"text", "audio"} and (languages := _languages(cells)):
            cells = self._by_language(cells, languages, record.where)
        for column in ("language", "target_language"):
            if not str(cells.get(column) or "").strip() and getattr(self, column):
                cells[column] = getattr(self, column)
        if "language" not in cells:
            raise OptionError(f"{record.where} does not say its language; give --language")
        return cells

    def _by_language(self, cells: dict[str, Any], languages: dict[str, str], where: str) -> dict[str, Any]:
        texts = {code: cells[name] for name, code in languages.items()}
        source = self.language or next((code for code in texts if code != self.target_language), None)
        others = [code for code in texts if code != source]
        if source not in texts or (len(others) > 1 and not self.target_language):
            raise OptionError(f"{where} has {', '.join(texts)}; choose with --language and --target-language")
        target = self.target_language or next(iter(others), None)
        pair = {"text": texts[source], "target_language": target, "target_text": texts.get(target or "")}
        return {"id": cells.get("id"), "language": source, **pair}

    def _aimed(self, row: Row) -> Row:
        for column in ("language", "target_language"):
            asked, own = getattr(self, column), getattr(row, column)
            if asked and own and asked != own:
                raise OptionError(f"{row.where} has the {column} {own}, not {asked}; leave out that option")
        target = row.target_language or self.target_language
        if target == row.language and not (row.target_text or row.target_audio):
            target = None
        return replace(row, target_language=target)


def _languages(names: dict[str, Any]) -> dict[str, str]:
    """The columns that are named for a language. Nearly any three letters are the code of some small one."""
    codes = {name: find_language(name) for name in names if name not in COLUMNS}
    return {name: code for name, code in codes.items() if code and len(code) == 2}
