"""A bank of words cut from aligned clips, and the units of any sentence joined from it."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from speechlm.data.perturb import as_said
from speechlm.data.token_sets import Grid, Header, Side, open_table, table_header, write_table
from speechlm.text.normalize import plain
from speechlm.tokenizers.ctc import Spelling
from speechlm.tokenizers.projection import LETTERS_PER_UNIT

_KEY = ("language", "word", "speaker")
# `cuts` has the first unit of the space before the word and of each of its letters, and then its length.
_SCHEMA = pa.schema(
    [*((name, pa.string()) for name in _KEY), ("units", pa.list_(pa.uint16())), ("cuts", pa.list_(pa.uint16()))]
)
_BEFORE, _PAUSE, _AFTER = "^", ",", "$"  # silences are kept as words with these names
_CLAUSE_END = regex.compile(r"[\p{Terminal_Punctuation}—–]+")
_WORST_SPELLING = 0.3  # a clip that the speller reads further from its text would be cut in the wrong places
_MARGIN, _LONGEST_SILENCE = 2, 25  # units; what lies beyond the margin of every letter is silence
_TAKES = 4  # of one word by one speaker
_PAUSING = 0.6  # the share of commas and the like that are heard

Piece = tuple[int, int, int]  # a word's number, and the first of its letters to use and the one after the last


def _words(text: str) -> list[str]:
    return [bare for word in plain(text).split() if (bare := word.strip("'"))]


def cut_words(clips: Iterable[tuple[Side, Spelling]]) -> Any:
    """A table with a row for each word of each clip, given what the speller reads in its units."""
    rows = [
        {
            "language": side.language,
            "speaker": side.speaker or "",
            "word": word,
            "units": units.ravel().tolist(),
            "cuts": cuts,
        }
        for side, spelling in clips
        for word, units, cuts in _takes(side, spelling)
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _takes(side: Side, spelling: Spelling) -> Iterator[tuple[str, Grid, list[int]]]:
    assert side.units is not None
    units, words = side.units, _words(as_said(side.text or "", side.language or ""))
    if not words or spelling.distance(said := " ".join(words)) > _WORST_SPELLING:
        return
    starts, ends = np.array(spelling.path(spelling.letters(said))).T / LETTERS_PER_UNIT
    starts, ends = np.floor(starts).astype(int), np.ceil(ends).astype(int)
    # A letter lasts until the next one starts, unless there is a silence between them.
    silent = starts[1:] - ends[:-1] > 3 * _MARGIN
    firsts = [max(0, starts[0] - _MARGIN), *(starts[1:] - _MARGIN * silent)]
    lasts = [*np.where(silent, ends[:-1] + _MARGIN, firsts[1:]), ends[-1] + _MARGIN]
    yield _BEFORE, units[: firsts[0]][-_LONGEST_SILENCE:], []
    yield _AFTER, units[lasts[-1] :][:_LONGEST_SILENCE], []
    for gap in np.flatnonzero(silent):
        yield _PAUSE, units[lasts[gap] : firsts[gap + 1]][:_LONGEST_SILENCE], []
    # The unit of a space already holds the next word's first sound, so it goes with that word. The first has none.
    letters = [units[:0], *(units[first:last] for first, last in zip(firsts, lasts, strict=True))]
    spans = zip(words, pairwise(np.cumsum([0, *(1 + len(word) for word in words)])), strict=True)
    for word, (first, end) in islice(spans, len(words) > 1, None):
        yield word, np.concatenate(letters[first:end]), np.cumsum([0, *map(len, letters[first:end])]).tolist()


@dataclass(frozen=True)
class _Lexicon:
    """One language's words, commonest first."""

    numbers: dict[str, int]
    takes: list[tuple[int, int]]  # each word's rows in the bank
    text: str  # the words between spaces, to search for pieces in
    places: np.ndarray  # of the space before each word
    made: dict[str, list[Piece]]

    def pieces(self, word: str) -> list[Piece]:
        """For a word that is lacking: the longest runs of its letters in other words, with a neighbour to spare."""
        if word not in self.made:
            letters = (c if c in self.text else unicodedata.normalize("NFD", c)[0] for c in word)
            known = "".join(letter for letter in letters if letter in self.text)
            self.made[word] = list(self._cover(f" {known} ")) if known else []
        return self.made[word]

    def _cover(self, padded: str) -> Iterator[Piece]:
        at, last = 0, len(padded) - 1  # the space after it is matched, and never used
        while at < last:
            # A letter's sound depends on those beside it, so the one before is matched too where it can be.
            start = at - (at > 0 and padded[at - 1 : at + 1] in self.text)
            found, end = self.text.find(padded[start : at + 1]), at + 1
            while end <= last and (longer := self.text.find(padded[start : end + 1], found)) >= 0:
                found, end = longer, end + 1
            end -= end > last or end - at > 2
            found += at - start
            number = int(np.searchsorted(self.places, found, side="right")) - 1
            first = found - int(self.places[number])
            yield number, first, first + end - at
            at = end


class WordBank:
    def __init__(self, table: Any, header: Header) -> None:
        """`table` is in order of language, word and speaker."""
        self._table, self._header = table, header
        units, cuts = (table[name].combine_chunks() for name in ("units", "cuts"))
        self._units = units.values.to_numpy().reshape(-1, header.unit_levels)
        self._starts = units.offsets.to_numpy() // header.unit_levels
        self._cuts, self._cut_starts = cuts.values.to_numpy(), cuts.offsets.to_numpy()
        self._speakers = pc.rank(table["speaker"], tiebreaker="dense").to_numpy().astype(np.int64)
        firsts = np.flatnonzero(_differs(table, _KEY[:2]))
        names = table.select(_KEY[:2]).take(firsts).to_pydict().values()
        found: dict[str, dict[str, tuple[int, int]]] = {}
        for language, word, rows in zip(*names, pairwise([*firsts.tolist(), len(table)]), strict=True):
            found.setdefault(language, {})[word] = rows
        self._silences = {
            language: {name: words.pop(name) for name in (_BEFORE, _PAUSE, _AFTER) if name in words}
            for language, words in found.items()
        }
        self._lexicons = {language: _lexicon(words) for language, words in found.items()}

    @classmethod
    def of(cls, tables: Iterable[Any], header: Header) -> "WordBank":
        """From the results of `cut_words`."""
        table = pa.concat_tables([_SCHEMA.empty_table(), *tables]).sort_by([(name, "ascending") for name in _KEY])
        rows = np.arange(len(table))
        return cls(table.filter(rows - np.maximum.accumulate(rows * _differs(table, _KEY)) < _TAKES), header)

    @classmethod
    def read(cls, path: Path, fingerprint: str | None) -> "WordBank":
        table = open_table(path, fingerprint, _SCHEMA.names)
        return cls(table, table_header(table))

    def write(self, path: Path) -> None:
        write_table(path, self._table, self._header, "zstd")

    @property
    def sizes(self) -> dict[str, int]:
        """The number of different words in each language."""
        return {language: len(lexicon.numbers) for language, lexicon in self._lexicons.items()}

    def splice(self, text: str, language: str, random: np.random.Generator) -> Grid | None:
        """The units of `text` as it is said, in one voice as far as the bank allows. None if it cannot say any."""
        if not (lexicon := self._lexicons.get(language)):
            return None
        silences = self._silences[language]
        speaker = self._speakers[random.integers(*silences[_BEFORE])]

        def take(first: int, end: int) -> int:
            low, high = self._speakers[first:end].searchsorted((speaker, speaker + 1)).tolist()
            first, count = (first + low, high - low) if high > low else (first, end - first)
            return first + int(random.random() * count)

        def whole(rows: tuple[int, int]) -> np.ndarray:
            row = take(*rows)
            return self._units[self._starts[row] : self._starts[row + 1]]

        parts: list[np.ndarray] = []
        clauses = list(map(_words, _CLAUSE_END.split(as_said(text, language))))
        for words in filter(None, clauses):
            if parts and _PAUSE in silences and random.random() < _PAUSING:
                parts.append(whole(silences[_PAUSE]))
            for word in words:
                if word in lexicon.numbers:
                    parts.append(whole(lexicon.takes[lexicon.numbers[word]]))
                    continue
                for number, first, end in lexicon.pieces(word):
                    row = take(*lexicon.takes[number])
                    start, stop = self._starts[row] + self._cuts[self._cut_starts[row] + [first, end]]
                    parts.append(self._units[start:stop])
        if not sum(map(len, parts)):
            return None
        after = [] if clauses[-1] else [whole(silences[_AFTER])]  # text that stops short is speech that was cut off
        return np.concatenate([whole(silences[_BEFORE]), *parts, *after], dtype=np.int64)


def _differs(table: Any, names: Iterable[str]) -> np.ndarray:
    """For each row, whether any of these columns differs from the row before."""
    changes = np.any([pc.not_equal(table[name][1:], table[name][:-1]).to_numpy() for name in names], axis=0)
    return np.concatenate([[True], changes])[: len(table)]


def _lexicon(takes: dict[str, tuple[int, int]]) -> _Lexicon:
    words = sorted(takes, key=lambda word: takes[word][0] - takes[word][1])
    places = np.cumsum([0, *(len(word) + 1 for word in words[:-1])])
    numbers = {word: number for number, word in enumerate(words)}
    return _Lexicon(numbers, [takes[word] for word in words], f" {' '.join(words)} ", places, {})
