"""Corpus scores as functions of sums over rows, so that resampling the rows needs no scoring again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Pair = tuple[str, str]  # a reference and a hypothesis

RESAMPLES, BOOTSTRAP_SEED = 1000, 0


@dataclass(frozen=True, eq=False)
class Measure:
    statistics: NDArray[Any]  # (rows, counts)
    from_sums: Callable[[list[Any]], float]
    signature: str | None = None

    @property
    def score(self) -> float:
        return float(self.from_sums(self.statistics.sum(0).tolist()))

    def interval(self) -> tuple[float, float]:
        """The middle 95% of the scores of corpora drawn from these rows with replacement."""
        rows, random = len(self.statistics), np.random.default_rng(BOOTSTRAP_SEED)
        draws = (np.bincount(random.integers(rows, size=rows), minlength=rows) for _ in range(RESAMPLES))
        low, high = np.percentile([self.from_sums((draw @ self.statistics).tolist()) for draw in draws], [2.5, 97.5])
        return float(low), float(high)


def mean(values: Sequence[float]) -> Measure:
    return Measure(np.array([(value, 1) for value in values]), lambda sums: sums[0] / sums[1])


def error_rate(pairs: Sequence[Pair], *, characters: bool = False) -> Measure:
    """In percent."""
    import jiwer

    align: Callable[[str, str], Any] = jiwer.process_characters if characters else jiwer.process_words
    edits = (align(*pair) for pair in pairs)
    counts = [(e.substitutions + e.deletions + e.insertions, e.hits + e.substitutions + e.deletions) for e in edits]
    return Measure(np.array(counts), lambda sums: 100 * sums[0] / max(sums[1], 1))


def bleu(pairs: Sequence[Pair], tokenizer: str = "13a") -> Measure:
    from sacrebleu.metrics import BLEU

    return _sacrebleu(BLEU(tokenize=tokenizer, force=True), pairs)  # unforced, it logs advice about tokenized text


def chrf(pairs: Sequence[Pair], word_order: int = 0) -> Measure:
    from sacrebleu.metrics import CHRF

    return _sacrebleu(CHRF(word_order=word_order), pairs)


def _sacrebleu(metric: Any, pairs: Sequence[Pair]) -> Measure:
    # The two calls that sacrebleu's own significance tests are made of; it has no public ones for statistics.
    references, hypotheses = zip(*pairs, strict=True)
    statistics = np.array(metric._extract_corpus_statistics(hypotheses, [references]))
    return Measure(statistics, lambda sums: metric._compute_score_from_stats(sums).score, str(metric.get_signature()))
