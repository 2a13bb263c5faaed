"""What an importer is asked for, and what it has to tell the user."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path, PureWindowsPath
from typing import Any

from speechlm.data.manifest import Row, audio_path, parse_row
from speechlm.data.tables import Record
from speechlm.errors import InputError, OptionError
from speechlm.languages import find_language

_NAMED = 5
_DEEPEST = 5
_SOUND_FOLDERS = {"clips", "wav", "audio"}  # millions of files, and no tables
_SPLIT_NAMES = {"valid": "dev", "validation": "dev", "val": "dev"}
_SPLIT_WORDS = {"train", "dev", "test", "tst", *_SPLIT_NAMES}


class Notes:
    """How many rows had each problem, and the first few of them."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._names: dict[str, list[str]] = defaultdict(list)

    def add(self, problem: str, name: object) -> None:
        self.counts[problem] += 1
        if len(self._names[problem]) < _NAMED and str(name) not in self._names[problem]:
            self._names[problem].append(str(name))

    def lines(self) -> list[str]:
        return [
            f"{count} {'row' if count == 1 else 'rows'} {problem}: {', '.join(self._names[problem])}"
            + (", ..." if count > len(self._names[problem]) == _NAMED else "")
            for problem, count in self.counts.items()
        ]


@dataclass(frozen=True)
class Job:
    sources: tuple[str, ...]
    output: Path
    split: str | None = None
    language: str | None = None
    target_language: str | None = None
    audio: Path | None = None
    written: bool = False
    name: str | None = None
    revision: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)

    @property
    def paths(self) -> list[Path]:
        if missing := [source for source in self.sources if not os.path.exists(source)]:  # noqa: PTH110 - never raises
            raise InputError(f"{missing[0]} does not exist")
        return [Path(source) for source in self.sources]

    def named_split(self) -> str | None:
        """The split that was asked for, or else the one in the output's name, such as `fr_dev.jsonl`."""
        words = self.output.name.lower().replace("-", ".").replace("_", ".").split(".")
        named = {_SPLIT_NAMES.get(word, word).replace("tst", "test") for word in words if word in _SPLIT_WORDS}
        if not self.split and len(named) > 1:
            raise OptionError(f"{self.output.name} names more than one split; choose with --split")
        return self.split or min(named, default=None)

    def choose_split(self, offered: Iterable[str]) -> str:
        """One of a corpus's splits: the one asked for, or named by the output, or else train."""
        splits = sorted(set(offered))
        whole = [split for split in splits if split.lower() == self.output.name.lower().split(".")[0]]
        wanted = whole[0] if whole and not self.split else self.named_split() or "train"
        for split in splits:
            if split.lower() in (wanted.lower(), _SPLIT_NAMES.get(wanted.lower())):
                return split
        raise OptionError(f"{self.sources[0]} has no split {wanted}; give --split {' or '.join(splits)}")

    def find(self, pattern: str, what: str | None = None) -> list[Path]:
        """The files in or among the sources whose names match. With `what`, there must be one."""
        found = {file.resolve(): file for path in self.paths for file in _files(path) if fnmatch(file.name, pattern)}
        if what and not found:
            raise InputError(f"found no {what} in {', '.join(self.sources)}")
        return list(found.values())

    def locate(self, name: str, table: Path) -> Path:
        """A clip that `table` names. Toolkits give paths from wherever their recipe ran, which is often above it."""
        if self.audio:
            parts = [part for part in PureWindowsPath(name).parts if not part.endswith("\\")]
            tails = [self.audio.joinpath(*parts[index:]) for index in range(len(parts))]
            return next(filter(os.path.isfile, tails), self.audio / name).absolute()
        places = [
            audio_path(name, folder) for folder in (table.absolute().parent, Path.cwd(), *table.absolute().parents)
        ]
        return next(filter(os.path.isfile, places), places[0])

    def row(self, where: str, language: str | None = None, **cells: Any) -> Row:
        """Checked as a manifest's row is. `--language` stands in for a label that is absent or unknown."""
        if self.language and language and find_language(str(language)) not in (None, self.language):
            raise OptionError(f"{where} is labelled {language}, not {self.language}; leave out --language")
        if not (language := self.language or language):
            raise OptionError(f"{where} does not say its language; give --language")
        paths = {name: str(value) for name, value in cells.items() if isinstance(value, Path)}
        return parse_row(Record(where, {"language": language, **cells, **paths}), Path.cwd())

    def has_text(self, where: str, *texts: object) -> bool:
        """False, and counted, if one of them is empty."""
        if not (filled := all(text is not None and str(text).strip() for text in texts)):
            self.notes.add("skipped for empty text", where)
        return filled


def _files(path: Path, depth: int = 0) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    folders, files = next(os.walk(path), ("", [], []))[1:]
    yield from (
        path / name for name in sorted(files) if not name.startswith(".") and not name.endswith((".wav", ".flac"))
    )
    for name in sorted(folders) if depth < _DEEPEST else ():
        if name not in _SOUND_FOLDERS and not name.startswith("."):
            yield from _files(path / name, depth + 1)


def only(found: list[Path], what: str, remedy: str) -> Path:
    if len(found) != 1:
        names = f" ({', '.join(map(str, found[:_NAMED]))})" if found else ""
        raise OptionError(f"found {len(found) or 'no'} {what}{names}; {remedy}")
    return found[0]


def needed(record: Record, name: str, kind: Any = str) -> Any:
    value = record.cells.get(name)
    if not isinstance(value, kind):
        raise InputError(f"{record.where}: {name} is {'missing' if value is None else 'of the wrong type'}")
    return value


def span(record: Record, start_name: str, offset: float = 0) -> dict[str, float]:
    """`start` and `end` from a start and a `duration`."""
    start = offset + needed(record, start_name, int | float)
    return {"start": round(start, 6), "end": round(start + needed(record, "duration", int | float), 6)}
