import jiwer
import numpy as np
import pytest
import sacrebleu

from speechlm.evaluation import metrics
from speechlm.evaluation.protocols import find_protocol

REFERENCES = ["The cat sat on the mat.", "It is raining in Paris today.", "Hello there, my old friend!", "One more."]
HYPOTHESES = ["The cat sat on a mat.", "It is raining in Paris.", "", "One more thing to say."]
PAIRS = list(zip(REFERENCES, HYPOTHESES, strict=True))


def test_error_rates_equal_jiwers():
    assert metrics.error_rate(PAIRS).score == pytest.approx(100 * jiwer.wer(REFERENCES, HYPOTHESES))
    assert metrics.error_rate(PAIRS, characters=True).score == pytest.approx(100 * jiwer.cer(REFERENCES, HYPOTHESES))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (metrics.bleu(PAIRS), sacrebleu.BLEU()),
        (metrics.bleu(PAIRS, "char"), sacrebleu.BLEU(tokenize="char")),
        (metrics.chrf(PAIRS), sacrebleu.CHRF()),
        (metrics.chrf(PAIRS, 2), sacrebleu.CHRF(word_order=2)),
    ],
)
def test_translation_scores_and_signatures_equal_sacrebleus(ours, theirs):
    assert ours.score == pytest.approx(theirs.corpus_score(HYPOTHESES, [REFERENCES]).score)
    assert ours.signature == str(theirs.get_signature())


def test_the_interval_of_a_mean_is_repeatable_and_as_wide_as_theory_says():
    values = np.random.default_rng(1).normal(size=400)
    low, high = metrics.mean(values).interval()
    assert (low, high) == metrics.mean(values).interval()
    assert low < values.mean() < high
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)


@pytest.mark.parametrize(
    ("protocol", "part", "language", "text", "expected"),
    [
        (None, "transcript", "en", "It's 3, well-known!", "it's 3 well known"),
        (None, "speech", "en", "It's 3, well-known!", "it's three well known"),
        ("covost2", "transcript", "en", "It's 3, well-known!", "it's 3 well-known"),
        ("cvss", "translation", "en", "I have 2 cats.", "i have two cats"),
        ("fleurs", "transcript", "en", "Mr. Lee won't colour twenty two.", "mister lee will not color 22"),
        ("fleurs", "speech", "fr", "L'été (rires) est là !", "l été est là"),
    ],
)
def test_each_protocol_normalizes_in_its_own_way(protocol, part, language, text, expected):
    assert getattr(find_protocol(protocol), part)(text, language) == expected
