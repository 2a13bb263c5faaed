"""The transcripts of consecutive pieces as sentences, which translate better than what lies between two pauses."""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import regex

from speechlm.audio import Audio
from speechlm.inference.results import Problem, Segment, Word
from speechlm.inference.segmentation import LONGEST_PAUSE, MARGIN, Clip
from speechlm.inference.voice import differ
from speechlm.inference.words import join_words, letters, spread_words
from speechlm.text.sentences import ends_sentence, split_sentences

# Seconds. A model ends every piece with a stop, which is believed only before such a pause. It errs toward believing,
# since two sentences that are run together translate much worse than two halves of one.
_SENTENCE_PAUSE = 0.3
_OTHER_PITCH = 1.4  # times that of the piece before: someone else is speaking
_LONGEST = 30.0  # seconds in a sentence
_STOP = regex.compile(r"(?:[.。…]+)$")
_CAPITALIZED = regex.compile(r"(?!I\b)\p{Lu}[^\p{Lu}]*")
_CAPITAL_NOUNS = ("de", "lb")


@dataclass(frozen=True)
class _Heard:
    word: Word
    clip: Clip
    low: float  # a sentence may reach this far to either side of it
    high: float
    timed: bool  # by the engine, and not by its length
    warnings: tuple[Problem, ...] = ()


class Sentences:
    """Takes each piece's placed segment in turn, and gives the sentences that are over, with their own sound."""

    def __init__(self, language: str, characters: int) -> None:
        self._language, self._characters = language, characters
        self._open: list[_Heard] = []

    def push(self, clip: Clip, segment: Segment) -> list[Segment]:
        heard = self._heard(clip, segment)
        if not heard:
            return [*self.flush(), segment]
        over = [] if self._goes_on(clip) else self.flush()
        self._open = self._mended(heard) if self._open else heard
        *whole, self._open = (part for sentence in self._split(self._open) for part in self._shortened(sentence))
        return [*over, *map(self._segment, whole)]

    def flush(self) -> list[Segment]:
        last, self._open = self._open, []
        return [self._segment(last)] if last else []

    def _heard(self, clip: Clip, segment: Segment) -> list[_Heard]:
        words = segment.words or spread_words(segment.text, self._language, *clip.speech)
        if not any(map(str.isalnum, segment.text)):
            return []
        middles = [(before.end + after.start) / 2 for before, after in pairwise(words)]
        lows = [clip.start, *(max(m, word.start - MARGIN) for m, word in zip(middles, words[1:], strict=True))]
        highs = [*(min(m, word.end + MARGIN) for m, word in zip(middles, words, strict=False)), clip.end]
        heard = [
            _Heard(word, clip, low, high, bool(segment.words))
            for word, low, high in zip(words, lows, highs, strict=True)
        ]
        return [replace(heard[0], warnings=segment.warnings), *heard[1:]]

    def _goes_on(self, clip: Clip) -> bool:
        if not self._open:
            return False
        last, before = self._open[-1].word.text, self._open[-1].clip
        pause = clip.speech[0] - before.speech[1]
        ended = ends_sentence(last)
        if pause > (_SENTENCE_PAUSE if ended else LONGEST_PAUSE) or (ended and not _STOP.search(last)):
            return False
        return not differ(before.audio, clip.audio, _OTHER_PITCH)

    def _mended(self, heard: list[_Heard]) -> list[_Heard]:
        """The open sentence and its sequel, without the stop and the capital that the cut put between them."""
        (*before, last), (first, *after) = self._open, heard
        text = first.word.text
        names = {
            b.word.text.strip(",.") for a, b in pairwise([*before, last, *after]) if not ends_sentence(a.word.text)
        }
        if _CAPITALIZED.fullmatch(text) and text.strip(",.") not in names and self._language not in _CAPITAL_NOUNS:
            first = _written(first, text.lower())
        return [*before, _written(last, _STOP.sub("", last.word.text) or last.word.text), first, *after]

    def _split(self, heard: list[_Heard]) -> list[list[_Heard]]:
        text = self._text(heard)
        ends = set(accumulate(map(letters, split_sentences(text, len(text)))))
        words = [each.word for each in heard]
        cuts = [
            index
            for index, count in enumerate(accumulate(letters(word.text) for word in words[:-1]), 1)
            if count in ends or _ends_clause(words[index - 1], words[index])
        ]
        return [heard[start:end] for start, end in pairwise([0, *cuts, len(heard)])]

    def _shortened(self, heard: list[_Heard]) -> list[list[_Heard]]:
        """An overlong sentence is cut at the longest pause away from its ends; a comma counts as a pause."""
        if len(heard) < 2 or (len(self._text(heard)) <= self._characters and heard[-1].high - heard[0].low <= _LONGEST):
            return [heard]

        def pause(index: int) -> float:
            before, after = heard[index - 1].word, heard[index].word
            return after.start - before.end + _SENTENCE_PAUSE * (not before.text[-1].isalnum())

        edge = len(heard) // 4
        cut = max(range(max(1, edge), len(heard) - edge), key=pause)
        return [*self._shortened(heard[:cut]), *self._shortened(heard[cut:])]

    def _text(self, heard: list[_Heard]) -> str:
        return join_words([each.word.text for each in heard], self._language).strip()

    def _segment(self, heard: list[_Heard]) -> Segment:
        clips = {each.clip.start: each.clip for each in heard}.values()
        sounds = [clip.audio.cut(max(0, heard[0].low - clip.start), heard[-1].high - clip.start) for clip in clips]
        return Segment(
            text=self._text(heard),
            transcript=self._text(heard),
            audio=Audio(np.concatenate([sound.samples for sound in sounds]), sounds[0].rate),
            warnings=tuple(dict.fromkeys(problem for each in heard for problem in each.warnings)),
            start=round(heard[0].low, 3),
            end=round(heard[-1].high, 3),
            words=tuple(each.word for each in heard) if all(each.timed for each in heard) else (),
        )


def _ends_clause(word: Word, following: Word) -> bool:
    """Nobody says a semicolon: before a pause, it is a recognizer's other way to write a stop."""
    return word.text.endswith(";") and following.start - word.end > _SENTENCE_PAUSE


def _written(heard: _Heard, text: str) -> _Heard:
    return replace(heard, word=replace(heard.word, text=text))
