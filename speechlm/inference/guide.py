"""The tokenizer's CTC spelling as a guide for transcripts: it stops skips and loops, and drafts ahead."""

import math
from collections.abc import Sequence

from speechlm.decoder.vocabulary import Vocabulary
from speechlm.tokenizers.ctc import Spelling

_IMPOSSIBLE = -1e6  # more letters than frames; finite, so that scores can still be compared
_DRAFT_LETTERS = 40


class SpellingGuide:
    def __init__(self, spelling: Spelling, vocabulary: Vocabulary, weight: float) -> None:
        self.spelling, self.vocabulary, self.weight = spelling, vocabulary, weight

    def score(self, tokens: Sequence[int], *, complete: bool) -> float:
        score = self.spelling.score(self.vocabulary.to_text(tokens), complete=complete)
        return self.weight * (score if math.isfinite(score) else _IMPOSSIBLE)

    def draft(self, tokens: Sequence[int]) -> list[int]:
        if not tokens:  # the first word has a capital, which the speller does not write
            return []
        return self.vocabulary.encode(self.spelling.after(self.vocabulary.to_text(tokens))[:_DRAFT_LETTERS].rstrip())
