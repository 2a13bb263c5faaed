"""Text to text, a sentence at a time. The text is typed, or is a transcript whose last words may still change."""

import math
from collections.abc import Iterator, Sequence

import regex

from speechlm.inference.engine import Limits, Piece
from speechlm.inference.live.events import Event
from speechlm.inference.live.policies import WORD_SECONDS, Policy
from speechlm.inference.live.writing import Ask, Writing
from speechlm.inference.results import Segment
from speechlm.inference.words import join_words, split_words
from speechlm.tasks import Tag
from speechlm.text.normalize import EMOJI, clean, has_words
from speechlm.text.sentences import shorten, split_sentences

_HALF_HEARD = 0.15  # a word that ends this near the end of the speech may have been cut short
_CLAUSE_END = regex.compile(r"[,;:，、；]$")


class Translator:
    def __init__(self, ask: Ask, tag: Tag, policy: Policy, limits: Limits) -> None:
        self._ask, self._tag, self._policy, self._limit = ask, tag, policy, limits.characters
        self._language = tag.source or ""
        self._writing = Writing(policy, tag.target or "")
        self._settled = ""  # the source of the open sentence that will not change, and any after it
        self._used = 0  # committed text may draw on this many of its words, so it cannot be cut sooner

    def read(self, settled: str, unsettled: str = "", ages: Sequence[float] = (), *, closes: bool) -> Iterator[Event]:
        """`settled` follows what was read before. `ages` is for the last words, where the source is speech."""
        self._settled += settled
        words, sure = self._words(self._settled + unsettled), len(self._words(self._settled))
        if ages:
            ages = [*[math.inf] * len(words), *ages][len(ages) :]
        else:
            ages = [WORD_SECONDS * (len(words) - place - 1) + _HALF_HEARD for place in range(len(words))]
        while len(words) > sure and ages[len(words) - 1] < _HALF_HEARD:
            words.pop()
        start = 0
        while start < len(words):
            length = self._sentence_length(words[start : start + self._limit], sure - start)
            end = start + length if length else len(words)
            if not (closes or (length and end <= sure)):
                if self._policy.drafts:
                    yield self._draft(words[start:end], ages[start:end])
                break
            yield self._close(words[start:end])
            start = end
        if closes and self._writing.draft:  # the words that it was made from have been taken back
            yield self._close([])
        if start:
            self._settled = join_words(words[start:sure], self._language)

    def break_line(self) -> str:
        self._writing.gap = ""
        return "\n"

    def _words(self, text: str) -> list[str]:
        words = split_words(text, self._language)
        return [part for word in words for part in (shorten(word, self._limit) if word[self._limit :] else [word])]

    def _sentence_length(self, words: list[str], sure: int) -> int | None:
        """In words, if its end is known. One that runs on is cut at a clause, and at last anywhere."""
        characters, fits = 0, 0
        for count, word in enumerate(words, 1):
            characters += len(word) + 1
            if characters > self._limit or (count - 1) * WORD_SECONDS >= self._policy.longest:
                return max(1, min(fits, sure))
            fits = count
            if self._used <= count < len(words):
                if characters > self._limit * 2 / 3 and _CLAUSE_END.search(word):
                    return count
                if not word[-1].isalnum() and self._ends_sentence(words[:count], words[count]):
                    return count
        return None

    def _ends_sentence(self, words: list[str], following: str) -> bool:
        text = join_words([*words, following], self._language)
        return split_sentences(text, len(text) + 1)[-1] == following.strip()

    def _answer(self, source: str, *, partial: bool) -> Segment:
        writing, policy = self._writing, self._policy
        if not has_words(clean(source)):  # "42" and "---" are their own translation
            return Segment("" if partial else clean(source))
        attend = partial and policy.attends
        piece = Piece(source, writing.committed, partial=partial, attend=attend, draft=writing.draft, bias=policy.pull)
        return self._ask(self._tag, piece)

    def _draft(self, words: list[str], ages: Sequence[float]) -> Event:
        source = join_words(words, self._language).strip()
        segment = self._answer(source, partial=True)
        drawn_on = [ages[min(int(place), len(ages) - 1)] for place in segment.attended]
        if committed := self._writing.revise(segment.text, len(words), drawn_on):
            self._used = len(words) - 1
        return Event(committed, self._writing.shown, source)

    def _close(self, words: list[str]) -> Event:
        source = join_words(words, self._language).strip()
        segment = self._answer(source, partial=False)
        self._used = 0
        text = " ".join([segment.text, *EMOJI.findall(source)]).strip()  # a model does not see them
        return Event(self._writing.close(text), "", source, closes=True, warnings=segment.warnings)
