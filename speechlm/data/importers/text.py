"""Plain text: two files that match line by line, one file of tab-separated pairs, or one file in one language."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from speechlm.data import tables
from speechlm.data.importers.job import Job
from speechlm.data.manifest import Row
from speechlm.errors import InputError, OptionError
from speechlm.languages import find_language

_HEADINGS = {"text", "target_text", "source", "target", "src", "tgt", "sentence", "translation"}


def rows(job: Job) -> Iterator[Row]:
    paths = job.paths
    if len(paths) > 2:
        raise OptionError("give two parallel files, or one tab-separated file")
    source = job.language or _language(paths[0])
    target = job.target_language or (_language(paths[1]) if len(paths) == 2 else None)
    if len(paths) == 2:
        _check_order(paths, source, target)
    lines = side_by_side(*paths) if len(paths) == 2 else _columns(paths[0], source, target)
    for number, texts in lines:
        where = f"{paths[0]}:{number}"
        if any(text.strip() for text in texts) and job.has_text(where, *texts):
            cells = dict(zip(("text", "target_text"), texts, strict=False))
            yield job.row(where, source, **cells, target_language=target)


def _language(path: Path) -> str | None:
    """From a name such as train.fr. Three letters are too often a file type: tsv and txt are also languages."""
    code = tables.extension(path)[1:]
    return find_language(code) if len(code) == 2 else None


def _check_order(paths: list[Path], source: str | None, target: str | None) -> None:
    if not target:
        raise OptionError(f"{paths[1]} does not say its language; give --target-language")
    if source != target and [_language(path) for path in paths] == [target, source]:
        raise OptionError(f"{paths[0]} is named as the target language; give the source's file first")


def side_by_side(*paths: Path) -> Iterator[tuple[int, list[str]]]:
    for number, lines in enumerate(zip_longest(*map(tables.read_lines, paths)), 1):
        if None not in lines:
            yield number, [text for _, text in lines]
        elif any(line and line[1].strip() for line in lines):
            counts = ", ".join(f"{path} has {sum(1 for _ in tables.read_lines(path))}" for path in paths)
            raise InputError(f"parallel files must have the same number of lines: {counts}")


def _columns(path: Path, source: str | None, target: str | None) -> Iterator[tuple[int, list[str]]]:
    for number, line in tables.read_lines(path):
        cells = line.split("\t")
        if not line.strip() or (number == 1 and target and _is_header(path, cells, source, target)):
            continue
        if not target and any(cell.strip() for cell in cells[1:]):
            raise OptionError(f"{path}:{number} has a tab; give --target-language to read it as a pair")
        if target and (len(cells) < 2 or any(cell.strip() for cell in cells[2:])):
            raise InputError(f"{path}:{number}: expected a sentence, one tab and its translation")
        yield number, cells[: 2 if target else 1]


def _is_header(path: Path, cells: list[str], source: str | None, target: str) -> bool:
    languages = [find_language(cell) for cell in cells]
    if source != target and languages == [target, source]:
        raise OptionError(f"{path}:1 puts {cells[0]} first; swap --language and --target-language")
    return languages == [source, target] or {tables.column_name(cell) for cell in cells} <= _HEADINGS
