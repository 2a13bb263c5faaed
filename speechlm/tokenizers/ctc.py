"""The speller's reading of a clip: its best guess, how well any text fits it, and where its words lie."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from speechlm.text.normalize import plain

Scores = NDArray[np.float64]

_UNKNOWN = -10.0  # the log-probability, at every frame, of a letter outside the alphabet


@dataclass(frozen=True, eq=False)
class _Prefix:
    """Log-probabilities that the frames before each time spell a prefix, ending on its last letter or on a blank."""

    on_letter: Scores
    on_blank: Scores
    score: float  # of every spelling that starts with the prefix
    end: int  # the likeliest frame for its last letter to start on
    entering: Scores  # of starting its last letter at each frame, less that letter's running sum


class Spelling:
    def __init__(self, log_probs: NDArray[np.float32], alphabet: str) -> None:
        """`log_probs` is (frames, 1 + letters), with the blank first."""
        self.log_probs, self.alphabet = log_probs, alphabet
        self._index = {letter: index for index, letter in enumerate(alphabet, 1)}
        self._prefixes: dict[str, _Prefix] = {}

    @cached_property
    def _best(self) -> tuple[str, NDArray[np.intp]]:
        """The letters of the best path, and the frame of each."""
        path = self.log_probs.argmax(1)
        frames = np.flatnonzero((path != 0) & (np.diff(path, prepend=0) != 0))
        return "".join(self.alphabet[index - 1] for index in path[frames]), frames

    @property
    def text(self) -> str:
        return " ".join(self._best[0].split())

    @property
    def confidence(self) -> float:
        """The mean probability of the best path's letters."""
        frames = self._best[1]
        return float(np.exp(self.log_probs[frames].max(1)).mean()) if len(frames) else 0.0

    def letters(self, text: str) -> str:
        """`text` as the speller would write it. A letter that it lacks loses its accent, or is left as it is."""
        return "".join(c if c in self._index else unicodedata.normalize("NFD", c)[0] for c in plain(text))

    def distance(self, text: str) -> float:
        """The share of characters in which `text` differs from the best guess."""
        return Levenshtein.normalized_distance(self.letters(text), self.text)

    def score(self, text: str, *, complete: bool) -> float:
        """The log-probability that the speech says `text`, or that it starts with it if not `complete`."""
        prefix = self._prefix(self.letters(text))
        return float(np.logaddexp(prefix.on_letter[-1], prefix.on_blank[-1])) if complete else prefix.score

    def after(self, text: str) -> str:
        """The best guess at what is said after `text`."""
        letters, frames = self._best
        return letters[np.searchsorted(frames, self._prefix(self.letters(text)).end, side="right") :]

    def align(self, words: Sequence[str]) -> list[tuple[int, int]]:
        """For each word, its first frame and the one after its last, on the likeliest path that spells them all."""
        spelt = [self.letters(word) for word in words]
        frames = self.path(" ".join(filter(None, spelt)))
        spans, first, end = [], 0, 0
        for letters in spelt:
            start, end = (frames[first][0], frames[first + len(letters) - 1][1]) if letters else (end, end)
            spans.append((start, end))
            first += len(letters) + bool(letters)
        return spans

    def path(self, letters: str) -> list[tuple[int, int]]:
        """The frames of each letter. If there are more letters than can be spelt, they are spread evenly."""
        time, states = len(self.log_probs), [self._prefix("")]
        repeats = [letter == before for before, letter in zip(f"\0{letters}", letters, strict=False)]
        for letter, repeated in zip(letters, repeats, strict=True):
            states.append(self._extend(states[-1], letter, repeated=repeated, combine=np.maximum))
        if max(states[-1].on_letter[time], states[-1].on_blank[time]) == -np.inf:
            return list(pairwise(np.linspace(0, time, len(letters) + 1).astype(int).tolist()))
        path, needs_blank = [], False
        for state, repeated in zip(states[:0:-1], repeats[::-1], strict=True):
            if needs_blank or state.on_blank[time] > state.on_letter[time]:
                time = int((state.on_letter - self._sums[0])[:time].argmax())
            path.append((int(state.entering[:time].argmax()), time))
            time, needs_blank = path[-1][0], repeated
        return path[::-1]

    @cached_property
    def _sums(self) -> Scores:
        """(1 + letters, 1 + frames): each output's log-probabilities, summed up to each time."""
        return np.pad(self.log_probs.T.astype(np.float64).cumsum(1), ((0, 0), (1, 0)))

    def _prefix(self, letters: str) -> _Prefix:
        known = self._prefixes
        known.setdefault("", _Prefix(np.full_like(self._sums[0], -np.inf), self._sums[0], 0.0, -1, np.zeros(0)))
        have = next(count for count in range(len(letters), -1, -1) if letters[:count] in known)
        for count in range(have, len(letters)):
            before, letter = letters[:count], letters[count]
            known[before + letter] = self._extend(known[before], letter, repeated=before[-1:] == letter)
        return known[letters]

    def _extend(self, prefix: _Prefix, letter: str, *, repeated: bool, combine: np.ufunc = np.logaddexp) -> _Prefix:
        """`combine` adds up all paths, or as `np.maximum` keeps the best."""
        # The forward recursion a[t + 1] = (a[t] + entering[t]) * p[t] is linear, so running sums solve it at once.
        blanks = self._sums[0]
        sums = self._sums[self._index[letter]] if letter in self._index else _UNKNOWN * np.arange(len(blanks))
        entering = (prefix.on_blank if repeated else combine(prefix.on_letter, prefix.on_blank))[:-1] - sums[:-1]
        on_letter, on_blank = np.full((2, len(sums)), -np.inf)
        on_letter[1:] = combine.accumulate(entering) + sums[1:]
        on_blank[1:] = combine.accumulate(on_letter[:-1] - blanks[:-1]) + blanks[1:]
        starts = entering + sums[1:]
        return _Prefix(on_letter, on_blank, float(combine.reduce(starts)), int(starts.argmax()), entering)
