"""The words of a transcript, and their times."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np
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


def word_numbers(tokens: Sequence[int], decode: Callable[[Sequence[int]], str], language: str) -> list[int]:
    """For each token, the place of the word that it ends in."""
    return [max(0, len(split_words(decode(tokens[:end]), language)) - 1) for end in range(1, len(tokens) + 1)]


def word_slices(tokens: Sequence[int], decode: Callable[[Sequence[int]], str], language: str) -> list[slice]:
    """The tokens of each word. None is empty: a token that holds several words is in each."""
    numbers = np.maximum.accumulate([0, *word_numbers(tokens, decode, language)])[1:]
    starts = np.searchsorted(numbers, np.arange(len(split_words(decode(tokens), language)))).tolist()
    return [slice(start, max(end, start + 1)) for start, end in pairwise([*starts, len(tokens)])]


def timed_words(text: str, language: str, spelling: Spelling, frame_seconds: float) -> tuple[Word, ...]:
    words = split_words(text, language)
    spans = spelling.align([word if word.isalpha() else spoken(word, language) for word in words])
    return tuple(
        Word(word, round(start * frame_seconds, 3), round(end * frame_seconds, 3))
        for word, (start, end) in zip(words, spans, strict=True)
    )
