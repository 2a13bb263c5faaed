"""Changes to training text and units that prepare a decoder for real and live input."""

import unicodedata

import numpy as np
import regex

from speechlm.data.token_sets import Grid
from speechlm.text.normalize import normalize, plain
from speechlm.text.spoken import spoken

Random = np.random.Generator

_FILLERS = {"en": ("uh", "um"), "fr": ("euh", "ben"), "es": ("eh", "este"), "de": ("äh", "ähm"), "it": ("ehm",)}
_TITLES = {
    "en": {"Mr": "Mister", "Mrs": "Missus", "Dr": "Doctor"},
    "fr": {"M": "Monsieur", "MM": "Messieurs", "Mme": "Madame", "Mlle": "Mademoiselle", "Dr": "Docteur"},
}
_TITLE = regex.compile(r"\b(Mrs?|Dr|Mme|Mlle|MM?(?=\.))\.?(?= \w)")
_NOT_SAID_AS_WRITTEN = regex.compile(r"""[^\p{L}\p{M} .,;:!?'"()«»—–-]""")
_NAME_OR_NUMBER = regex.compile(r"\b(?:\p{Lu}\p{Ll}{2,}|[1-9]\d+)\b")


def as_said(text: str, language: str) -> str:
    """With numbers, symbols and titles written out, as the transcripts of read speech have them."""
    titles = _TITLES.get(language, {})
    text = _TITLE.sub(lambda found: titles.get(found[1], found[0]), text)
    return spoken(text, language) if _NOT_SAID_AS_WRITTEN.search(text) else text


def as_typed(text: str, language: str, random: Random) -> str:
    """With no accents, and half the time with no case or punctuation but what the normalizer puts back."""
    text = regex.sub(r"(?<=\p{Latin})\p{M}+", "", unicodedata.normalize("NFD", text))
    return normalize(plain(text) if random.random() < 0.5 else text, language) or text


def renamed(source: str, target: str, donor: str, random: Random) -> tuple[str, str]:
    """Both with other names and numbers for those that they share. Names are made from the words of `donor`."""
    words = regex.findall(r"\p{L}{4,}", donor)

    def other(old: str) -> str:
        if old.isdecimal():  # a year stays like a year
            kept = 2 * (len(old) == 4)
            return old[:kept] + "".join(str(random.integers(not place, 10)) for place in range(kept, len(old)))
        if not words:
            return old
        first, last = (words[index] for index in random.integers(len(words), size=2))
        return (first[: random.integers(2, 5)] + last[-random.integers(2, 5) :]).capitalize()

    shared = sorted(set(_NAME_OR_NUMBER.findall(source)) & set(_NAME_OR_NUMBER.findall(target)))
    new = {old: other(old) for old in shared}
    source, target = (_NAME_OR_NUMBER.sub(lambda found: new.get(found[0], found[0]), text) for text in (source, target))
    return source, target


def text_prefix(text: str, share: float) -> str:
    """The first `share` of the words, or of the characters in a script with no spaces."""
    joiner = " " if " " in text or text.isascii() else ""
    pieces = text.split() if joiner else list(text)
    return joiner.join(pieces[: max(1, round(share * len(pieces)))])


def shuffle_chunks(text: str, random: Random) -> str:
    """Swap two neighbouring runs of words, as an interpreter does who follows the source's order."""
    words = text.split()
    if len(words) < 4:
        return text
    start, middle, end = np.sort(random.choice(np.arange(1, len(words)), 3, replace=False))
    start, end = max(start, middle - 4), min(end, middle + 4)
    return " ".join([*words[:start], *words[middle:end], *words[start:middle], *words[end:]])


def with_fillers(text: str, language: str, random: Random) -> str:
    """Add a hesitation, or say a word twice."""
    words = text.split()
    place = int(random.integers(len(words)))
    return " ".join([*words[:place], str(random.choice([*_FILLERS.get(language, ()), words[place]])), *words[place:]])


def with_repeat(units: Grid, random: Random) -> Grid:
    """Say up to half a second twice."""
    end = int(random.integers(1, len(units) + 1))
    return np.concatenate([units[:end], units[max(0, end - int(random.integers(4, 13))) :]])


def as_recognized(text: str, random: Random) -> str:
    """No case or punctuation, with about one word in ten dropped, joined to the next or misspelt."""
    words = plain(text).split()
    letters = list("".join(words))
    written = ""
    for word in words:
        place = int(random.integers(len(word)))
        slips = ("", word, f"{word[:place]}{random.choice(letters)}{word[place + 1 :]} ")
        written += slips[random.integers(3)] if random.random() < 0.1 else f"{word} "
    return written.strip() or text


def glossary(target: str, unrelated: str, random: Random) -> list[str]:
    """One or two of the target's longer words. Half the time there is also a term that it must not use."""

    def longest(text: str, count: int) -> list[str]:
        words = sorted(dict.fromkeys(word.strip('.,;:!?"«»()') for word in text.split()), key=len, reverse=True)
        return [word for word in random.permutation(words[:4]).tolist()[:count] if word]

    terms = [*longest(target, int(random.integers(1, 3))), *longest(unrelated, int(random.integers(2)))]
    return random.permutation(list(dict.fromkeys(terms))).tolist()
