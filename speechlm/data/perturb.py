"""Changes to training text and units that prepare a decoder for real and live input."""

import numpy as np

from speechlm.data.token_sets import Grid
from speechlm.text.normalize import plain

Random = np.random.Generator

_FILLERS = {"en": ("uh", "um"), "fr": ("euh", "ben"), "es": ("eh", "este"), "de": ("äh", "ähm"), "it": ("ehm",)}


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
