"""Which of a model's languages a text is in, by the letter triples of its training text."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from speechlm.storage.settings import Settings
from speechlm.text.normalize import plain

_TRIPLES = 3000  # kept for each language
_LARGEST_ALPHABET = 150  # with more letters, the commonest triples miss many of them
_RARE = 2e-5  # added to every share, so that a name or a misspelling cannot decide alone
_MARGIN, _MARGIN_EACH = 12.0, 0.4  # nats in all, and for each triple, by which another language must win


def _triples(text: str) -> Iterator[str]:
    letters = f" {plain(text)} "
    return (letters[start : start + 3] for start in range(len(letters) - 2))


class Profiles(Settings):
    """For each language, how often its commonest triples occur in a million."""

    languages: dict[str, dict[str, int]] = {}  # noqa: RUF012 - pydantic copies it

    @classmethod
    def of(cls, texts: Iterable[tuple[str, str]]) -> "Profiles":
        """`texts` are pairs of a language and a sentence."""
        counts: dict[str, Counter[str]] = {}
        for language, text in texts:
            counts.setdefault(language, Counter()).update(_triples(text))
        totals = {language: count.total() for language, count in counts.items()}
        return cls(
            languages={
                language: {triple: round(1e6 * n / totals[language]) for triple, n in count.most_common(_TRIPLES)}
                for language, count in counts.items()
            }
        )

    def foreign(self, text: str, language: str) -> bool:
        """Whether most letters of `text` are unknown in a language that is written with a small alphabet."""
        alphabet = set("".join(self.languages.get(language, ())))
        letters = [letter for letter in plain(text) if letter.isalpha()]
        return 0 < len(alphabet) < _LARGEST_ALPHABET and 2 * sum(c not in alphabet for c in letters) > len(letters)

    def likelier(self, text: str, language: str) -> str | None:
        """Another language that fits `text` clearly better, if there is one."""
        if language not in self.languages:
            return None
        scores = self._scores(text)
        best = max(scores, key=scores.__getitem__)
        return best if scores[best] - scores[language] > max(_MARGIN, _MARGIN_EACH * len(plain(text))) else None

    def likeliest(self, text: str, languages: Sequence[str]) -> str | None:
        """The one that fits `text` best, or None if some have no profile."""
        scores = self._scores(text)
        return max(languages, key=scores.__getitem__) if scores.keys() >= set(languages) else None

    def _scores(self, text: str) -> dict[str, float]:
        triples = list(_triples(text))
        return {
            code: sum(math.log(shares.get(triple, 0) / 1e6 + _RARE) for triple in triples)
            for code, shares in self.languages.items()
        }
