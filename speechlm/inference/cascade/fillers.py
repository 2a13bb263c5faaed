"""Taking hesitations and restarts out of a transcript."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import regex

from speechlm.inference.results import Word
from speechlm.languages import UNSPACED
from speechlm.text.normalize import plain
from speechlm.text.spoken import spoken

_FILLERS = {
    "en": r"u+[hm]+|e+rm?|hm+|mmm+",
    "fr": r"h?euh+|heu+|hum+|hm+",
    "de": r"ä+hm?|öhm?|hm+",
    "es": r"e+h+|e+m+|mmm+",
    "it": r"e+hm+|e+h+|mmm+",
}
# Said twice on purpose.
_DOUBLED = {
    "en": {"had", "that", "very", "really", "so", "no", "bye", "many", "far", "long", "oh", "is", "do", "her"},
    "fr": {"nous", "vous", "très", "non", "oui", "faire", "en", "si"},
    "de": {"die", "der", "das", "sie", "sehr"},
    "es": {"muy", "no", "sí", "que"},
    "it": {"molto", "piano", "no", "sì"},
}
_LONGEST_RESTART = 3  # words
_STOP = regex.compile(r"(?<!\.)[.!?]\W*$(?<!\.\.)")


def without_fillers(words: Sequence[Word], language: str) -> tuple[Word, ...]:
    if language in UNSPACED:
        return tuple(words)
    kept: list[Word] = []
    capital = False  # a dropped word began a sentence
    for word in words:
        if regex.fullmatch(_FILLERS.get(language, "hm+"), plain(word.text)) and not _is_name(word, words):
            capital |= word.text[0].isupper() and (not kept or bool(_STOP.search(kept[-1].text)))
            if kept and not _STOP.search(kept[-1].text):  # the commas around it go too, but not a stop
                stop = found[0] if (found := _STOP.search(word.text)) else ""
                kept[-1] = replace(kept[-1], text=kept[-1].text.rstrip(",") + stop)
            continue
        kept.append(_capitalized(word) if capital else word)
        capital = False
        if length := _restart(kept, language):
            first, again = kept[-2 * length], kept[-length]
            kept[-2 * length : -length or None] = []
            kept[-length] = _capitalized(again) if first.text[0].isupper() else again
    return tuple(kept)


def _is_name(word: Word, words: Sequence[Word]) -> bool:
    """Such as the ER, in a transcript that has lower case."""
    return word.text.isupper() and not all(other.text == other.text.upper() for other in words)


@cache
def _number_words(language: str) -> set[str]:
    return {word for number in range(101) for word in plain(spoken(str(number), language)).split()}


def _restart(words: list[Word], language: str) -> int:
    """How many words at the end repeat those before them by accident."""
    for length in range(1, min(_LONGEST_RESTART, len(words) // 2) + 1):
        first, again = words[-2 * length : -length], words[-length:]
        said = [plain(word.text) for word in again]
        if said != [plain(word.text) for word in first] or any(_STOP.search(word.text) for word in first):
            continue
        counted = any(not word.replace("'", "").isalpha() or word in _number_words(language) for word in said)
        is_name = again[0].text.istitle() and said[0].split("'")[0] != "i"
        if not (counted or is_name or (length == 1 and said[0] in _DOUBLED.get(language, said))):
            return length
    return 0


def _capitalized(word: Word) -> Word:
    return replace(word, text=word.text[0].upper() + word.text[1:])
