"""The output folder. It keeps a list of its own files, so that a rerun replaces those and touches no others."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from speechlm.audio import Audio
from speechlm.errors import OutputError, cause
from speechlm.evaluation.hypotheses import Hypothesis
from speechlm.evaluation.page import page
from speechlm.evaluation.report import Report
from speechlm.storage.files import read_text, write_file
from speechlm.tasks import Tag

_LEDGER = ".evaluation-files"
_TEXTS = _REPORT, _HYPOTHESES, _PAGE = "report.json", "hypotheses.jsonl", "index.html"
_SOUND = re.compile(r"audio/\d+(-source\.flac|\.wav)")
_SOURCES_KEPT = 200  # enough to listen to, and no second copy of a corpus


class Folder:
    def __init__(self, path: Path, tag: Tag, rows: int, inputs: Iterable[Path]) -> None:
        """Refuses a folder where something would be lost. It writes nothing yet."""
        self.path = path
        sources = min(rows, _SOURCES_KEPT) if tag.hears or tag.speaks else 0
        self._outputs = {number: f"audio/{number:06}.wav" for number in range(1, rows * tag.speaks + 1)}
        self._sources = {number: f"audio/{number:06}-source.flac" for number in range(1, sources + 1)}
        self._names = [*_TEXTS, *self._outputs.values(), *self._sources.values()]
        try:
            self._earlier = self._read_ledger()
            self._check(inputs)
        except OSError as error:
            raise OutputError(f"cannot write {path}: {cause(error)}") from error

    def begin(self) -> None:
        try:
            for name in self._earlier:
                (self.path / name).unlink(missing_ok=True)
        except OSError as error:
            raise OutputError(f"cannot write {self.path}: {cause(error)}") from error
        self._write(_LEDGER, "\n".join(self._names))

    def save_sound(self, hypothesis: Hypothesis, source: Audio | None, output: Audio | None) -> None:
        hypothesis.source_audio = self._save(source, self._sources.get(hypothesis.number))
        hypothesis.audio = self._save(output, self._outputs.get(hypothesis.number))

    def save_hypotheses(self, hypotheses: Sequence[Hypothesis]) -> None:
        self._write(_HYPOTHESES, "\n".join(json.dumps(asdict(row), ensure_ascii=False) for row in hypotheses))

    def save_report(self, report: Report) -> None:
        self._write(_PAGE, page(report))
        self._write(_REPORT, json.dumps(report.to_dict(), indent=2, ensure_ascii=False))  # last: it means "finished"

    def _read_ledger(self) -> set[str]:
        names = read_text(self.path / _LEDGER).split() if (self.path / _LEDGER).is_file() else []
        return {name for name in names if name in _TEXTS or _SOUND.fullmatch(name)}

    def _check(self, inputs: Iterable[Path]) -> None:
        for folder in (self.path, *[self.path / "audio"] * bool(self._sources)):
            if os.path.lexists(folder) and not folder.is_dir():
                raise OutputError(f"cannot write the evaluation to {folder}: it is not a folder")
        present = [name for name in sorted({*self._names, *self._earlier}) if os.path.lexists(self.path / name)]
        read = set(map(os.path.realpath, inputs)) if present else set()
        for name in present:
            if os.path.realpath(self.path / name) in read:
                raise OutputError(f"{self.path / name} is an input, and will not be overwritten; choose another folder")
            if name not in self._earlier:
                raise OutputError(f"{self.path / name} exists and is not from an evaluation; choose another folder")

    def _save(self, audio: Audio | None, name: str | None) -> str | None:
        if audio is None or name is None:
            return None
        audio.save(self.path / name)
        return name

    def _write(self, name: str, text: str) -> None:
        write_file(self.path / name, f"{text}\n".encode(errors="backslashreplace"))  # a path need not be Unicode
