"""The manifests and token sets of a run as one corpus: checked, counted, and split into training and held-out rows."""

import hashlib
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from speechlm.audio import Audio
from speechlm.data.manifest import Row, read_manifest
from speechlm.data.overlap import refuse_overlap
from speechlm.data.token_sets import text_rows
from speechlm.errors import InputError, cause
from speechlm.progress import report
from speechlm.storage.files import decode_text, folder_digest
from speechlm.text.normalize import plain
from speechlm.text.profiles import Profiles

_MOST_HELD_OUT = 2000
_PROFILE_SENTENCES = 20_000  # of each language


class Half(NamedTuple):
    """One language's part of a row."""

    language: str | None
    text: str | None
    speaker: str | None
    read: Callable[[int], Audio] | None
    where: str = ""


def halves(row: Row) -> tuple[Half, Half]:
    return (
        Half(row.language, row.text, row.speaker, row.read_audio if row.audio else None, row.where),
        Half(
            row.target_language, row.target_text, None, row.read_target_audio if row.target_audio else None, row.where
        ),
    )


@dataclass(frozen=True)
class Corpus:
    train: Sequence[Path]
    validation: Sequence[Path]
    test: Sequence[Path]
    plain_text: Mapping[str, Path]
    threshold: int = -1  # with no validation manifests, a training row is held out if its lot is no higher
    left_out: frozenset[int] = frozenset()  # the lots of other rows that have a clip of those
    digests: tuple[str, str] = ("", "")  # of what is trained and validated on, and of what is tested on
    rows_count: int = 0
    clips: int = 0

    @property
    def ready(self) -> list[Path]:
        """The token sets among the sources."""
        return [path for path in (*self.train, *self.validation) if path.is_dir()]

    def rows(self, split: str, *, token_sets: bool = True) -> Iterator[Row]:
        """`split` is train, validation or test. The rows of a token set have only their text."""
        sources = [path for path in self._sources(split) if token_sets or not path.is_dir()]
        return (row for row in _read(sources) if self.holds(split, row))

    def scored(self) -> Iterator[Row]:
        """The rows that were named for validation or for testing."""
        return _read([*self.validation, *self.test])

    def token_sets(self, split: str) -> list[Path]:
        """The folders that have rows of this split, and perhaps of another."""
        return [path for path in self._sources(split) if path.is_dir()]

    def holds(self, split: str, row: Row) -> bool:
        if split == "test" or self.validation:
            return True
        own = lot(row)
        return (own <= self.threshold) == (split == "validation") and own not in self.left_out

    def _sources(self, split: str) -> Sequence[Path]:
        return {"train": self.train, "validation": self.validation or self.train, "test": self.test}[split]

    def plain_rows(self, split: str) -> Iterator[Row]:
        """One line in fifty is held out."""
        for language, path in self.plain_text.items():
            try:
                with path.open("rb") as file:
                    for number, line in enumerate(file, 1):
                        text = decode_text(line, f"{path}:{number}").strip()
                        if text and (number % 50 == 2) == (split == "validation"):
                            yield Row(language, text=text, where=f"{path}:{number}")
            except OSError as error:
                raise InputError(f"cannot read {path}: {cause(error)}") from error

    def surveyed(self, held_out: float) -> "Corpus":
        """Read every row, so that a bad one is found before any work starts."""
        report("Reading the manifests")
        if folders := [path for path in self.test if path.is_dir()]:
            raise InputError(f"{folders[0]} is a folder; a test set is a manifest, since scoring needs its sound")
        digest, counts = hashlib.sha256(), Counter[str]()

        def counted(rows: Iterable[Row]) -> Iterator[Row]:
            for row in rows:
                digest.update(_identity(row))
                counts.update(rows=1, clips=bool(row.audio) + bool(row.target_audio))
                yield row

        drawn = ((lot(row), row) for row in counted(_read(self.train)))
        lowest = heapq.nsmallest(_MOST_HELD_OUT, drawn, key=itemgetter(0))
        corpus = replace(self, rows_count=counts["rows"], clips=counts["clips"])
        if not self.validation:
            corpus = corpus._holding_out(lowest, max(1, round(held_out * counts["rows"])))
        if next(corpus.rows("train"), None) is None:
            raise InputError("no row is left to train on once some are held out: the data needs more sentences")
        if self.validation or self.test:
            refuse_overlap(corpus.rows("train"), self.scored())
        digest.update(" ".join(map(str, [corpus.threshold, counts["rows"], *sorted(corpus.left_out)])).encode())
        for row in itertools.chain(_read(self.validation), self.plain_rows("train"), self.plain_rows("validation")):
            digest.update(_identity(row))
        digest.update("".join(map(folder_digest, self.ready)).encode())
        tested = hashlib.sha256(b"".join(map(_identity, _read(self.test))))
        return replace(corpus, digests=(digest.hexdigest(), tested.hexdigest()))

    def _holding_out(self, lowest: Sequence[tuple[int, Row]], count: int) -> "Corpus":
        """A clip that is translated into two languages has two rows, and their lots may differ."""
        threshold = lowest[:count][-1][0]
        clips = {clip for own, row in lowest if own <= threshold for clip in _clips(row)}
        sharing = (lot(row) for row in _read(self.train if clips else ()) if not clips.isdisjoint(_clips(row)))
        return replace(self, threshold=threshold, left_out=frozenset(own for own in sharing if own > threshold))

    def profiles(self) -> Profiles:
        seen = Counter[str]()

        def sentences() -> Iterator[tuple[str, str]]:
            for half in (half for row in self.rows("train") for half in halves(row)):
                if half.language and half.text and seen[half.language] < _PROFILE_SENTENCES:
                    seen[half.language] += 1
                    yield half.language, half.text

        return Profiles.of(sentences())


def _read(manifests: Sequence[Path]) -> Iterator[Row]:
    for path in manifests:
        row = None
        for row in text_rows(path) if path.is_dir() else read_manifest(path):
            yield row
        if row is None:
            raise InputError(f"{path} has no rows")


def lot(row: Row) -> int:
    """64 bits that are the same for rows which say the same, so that a sentence falls on one side of the split."""
    texts = [(half.language, plain(half.text)) for half in halves(row) if half.text]
    key = min(texts) if texts else (row.audio.name if row.audio else row.id, row.start)
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest())


def _clips(row: Row) -> list[tuple[Path, float, float | None]]:
    spans = ((row.audio, row.start or 0, row.end), (row.target_audio, 0, None))
    return [(path, start, end) for path, start, end in spans if path]


def _identity(row: Row) -> bytes:
    """A sound file counts by its name and size, so that copying a corpus elsewhere does not start training again."""

    def file(path: Path | None) -> tuple[str, int] | None:
        try:
            return (path.name, path.stat().st_size) if path else None
        except OSError:
            return None

    texts = [half[:3] for half in halves(row)]
    return repr((texts, row.start, row.end, file(row.audio), file(row.target_audio))).encode(errors="replace")
