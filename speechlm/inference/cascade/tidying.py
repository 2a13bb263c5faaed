"""A recognizer's transcript as it is shown and translated: without fillers if that is asked for, and punctuated."""

from collections.abc import Sequence
from dataclasses import replace

from speechlm.inference.cascade.fillers import without_fillers
from speechlm.inference.cascade.parts import Parts
from speechlm.inference.cascade.punctuation import is_bare, punctuated
from speechlm.inference.engine import Piece
from speechlm.inference.results import Segment, Word
from speechlm.inference.words import join_words, split_words
from speechlm.tasks import Tag
from speechlm.text.normalize import plain


def tidied(parts: Parts, tag: Tag, segment: Segment, piece: Piece) -> Segment:
    """The words of the piece's prefix stay as they are."""
    language = tag.source or ""
    recognizer, given = parts.recognizer(language), len(split_words(piece.prefix, language))
    assert recognizer
    is_ctc = not recognizer.model.languages

    def text_of(words: Sequence[Word]) -> str:
        return join_words([word.text for word in words], language)

    def tidy(words: Sequence[Word]) -> Sequence[Word]:
        if parts.config.remove_fillers:
            words = (*words[:given], *without_fillers(words[given:], language))
        if tag.plain:
            return [replace(word, text=part) for word in words for part in plain(word.text).split()]
        if is_ctc and is_bare(text_of(words[given:])):
            return punctuated(words, language, parts.punctuator(language), given)
        return words

    words = tuple(tidy(segment.words))
    others = [replace(a, text=text_of(tidy(_retimed(a.text, segment, language)))) for a in segment.alternatives[1:]]
    return replace(
        segment,
        text=text_of(words),
        transcript=text_of(words),
        words=words,
        alternatives=(*(replace(best, text=text_of(words)) for best in segment.alternatives[:1]), *others),
        attended=tuple(word.end for word in words) if piece.attend else (),
    )


def _retimed(text: str, best: Segment, language: str) -> list[Word]:
    """Another reading on the times of the best one's words. Spread evenly, it would lose the pauses that punctuate."""
    words, times = split_words(text, language), best.words or (Word("", 0, 0),)
    return [replace(times[index * len(times) // len(words)], text=word) for index, word in enumerate(words)]
