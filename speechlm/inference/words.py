"""The words of a transcript, and their times."""

from itertools import accumulate, pairwise

import regex

from speechlm.inference.results import Word
from speechlm.languages import UNSPACED
from speechlm.text.spoken import spoken
from speechlm.tokenizers.ctc import Spelling

_CHARACTER = regex.compile(r"\s*[\p{Ps}\p{Pi}]*(?:[\p{Latin}\d]+|\X)[\p{Po}\p{Pe}\p{Pf}]*")


def split_words(text: str, language: str) -> list[str]:
    """Where words are written with no spaces, each character counts as one, and a space stays with the next."""
    return _CHARACTER.findall(text.strip()) if language in UNSPACED else text.split()


def join_words(words: list[str], language: str) -> str:
    return ("" if language in UNSPACED else " ").join(words)


def letters(text: str) -> int:
    """How many characters it has other than spaces."""
    return len("".join(text.split()))


def spread_words(text: str, language: str, start: float, end: float) -> tuple[Word, ...]:
    """Times guessed from the words' lengths."""
    words = split_words(text, language)
    times = [
        start + (end - start) * count / max(1, letters(text)) for count in accumulate(map(letters, words), initial=0)
    ]
    return tuple(Word(word, *span) for word, span in zip(words, pairwise(times), strict=True))


def timed_words(text: str, language: str, spelling: Spelling, frame_seconds: float) -> tuple[Word, ...]:
    words = split_words(text, language)
    spans = spelling.align([word if word.isalpha() else spoken(word, language) for word in words])
    return tuple(
        Word(word, round(start * frame_seconds, 3), round(end * frame_seconds, 3))
        for word, (start, end) in zip(words, spans, strict=True)
    )
