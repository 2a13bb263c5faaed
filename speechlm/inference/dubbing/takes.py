"""Everything that the engine has answered for a dub, so that a second run pays only for what is new."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from speechlm.audio import Audio
from speechlm.errors import OutputError, cause
from speechlm.inference.engine import Engine, Piece
from speechlm.inference.options import Options
from speechlm.inference.results import Segment
from speechlm.tasks import Tag

_TABLES = """
create table if not exists answers (key text primary key, segment text, sound blob, rate integer);
create table if not exists lines (start real, text text, segment text, primary key (start, text));
"""


@contextmanager
def open_takes(path: Path, engine: Engine) -> Iterator["Takes"]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path)) as database:
            database.executescript(_TABLES)
            yield Takes(database, engine)
    except sqlite3.Error as error:
        raise OutputError(f"cannot keep the takes in {path}: {cause(error)}") from error


class Takes:
    """An engine that remembers. An answer is found by all that went into it, so a stale one is never used."""

    def __init__(self, database: sqlite3.Connection, engine: Engine) -> None:
        self._database, self._engine = database, engine
        described = engine.describe()
        # A model that is trained again keeps its folder and its tokenizer's fingerprint.
        weights = sorted(Path(described["folder"]).rglob("*.safetensors")) if described.get("folder") else []
        self._model = [version("speechlm"), described, [path.stat().st_mtime_ns for path in weights]]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def answer(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]:
        asked = [self._model, str(tag), asdict(replace(options, batch_size=1))]
        keys = [_digest([asked, vars(piece)]) for piece in pieces]
        new = {key: piece for key, piece in zip(keys, pieces, strict=True) if not self._row(key)}
        if new:
            segments = self._engine.answer(tag, list(new.values()), options)
            with self._database:
                rows = [(key, *_packed(segment)) for key, segment in zip(new, segments, strict=True)]
                self._database.executemany("insert or replace into answers values (?, ?, ?, ?)", rows)
        return [_unpacked(*self._row(key)) for key in keys]

    def _row(self, key: str) -> Any:
        return self._database.execute("select segment, sound, rate from answers where key = ?", [key]).fetchone()

    def remember(self, lines: Sequence[Segment]) -> None:
        """Keep the lines that the model wrote, by which an edited script is told from them."""
        with self._database:
            rows = [(line.start, line.text, json.dumps(line.to_dict())) for line in lines]
            self._database.executemany("insert or replace into lines values (?, ?, ?)", rows)

    def lines(self) -> list[Segment]:
        return [Segment.from_dict(json.loads(text)) for (text,) in self._database.execute("select segment from lines")]


def _digest(value: object) -> str:
    def plain(item: object) -> object:
        return [item.rate, hashlib.sha256(item.samples.tobytes()).hexdigest()] if isinstance(item, Audio) else str(item)

    return hashlib.sha256(json.dumps(value, default=plain, sort_keys=True).encode()).hexdigest()


def _packed(segment: Segment) -> tuple[str, bytes | None, int | None]:
    text, audio = json.dumps(segment.to_dict()), segment.audio
    return (text, audio.samples.astype("<f2").tobytes(), audio.rate) if audio else (text, None, None)


def _unpacked(text: str, sound: bytes | None, rate: int) -> Segment:
    audio = None if sound is None else Audio(np.frombuffer(sound, "<f2").astype(np.float32), rate)
    return replace(Segment.from_dict(json.loads(text)), audio=audio)
