import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speechlm.tokenizers.ctc import Spelling


def random_spelling(seed):
    return Spelling(torch.tensor(np.random.default_rng(seed).normal(size=(14, 4))).log_softmax(1).numpy(), "abc")


@given(st.text("abc", min_size=1, max_size=6), st.integers(0, 99))
def test_a_complete_score_is_torchs_ctc_loss(text, seed):
    spelling = random_spelling(seed)
    targets = torch.tensor([1 + "abc".index(letter) for letter in text])
    loss = torch.nn.functional.ctc_loss(torch.tensor(spelling.log_probs), targets, (14,), (len(text),), reduction="sum")
    assert spelling.score(text, complete=True) == pytest.approx(-float(loss))


@given(st.text("abc", max_size=5), st.integers(0, 99))
def test_a_prefix_either_ends_or_goes_on(text, seed):
    spelling = random_spelling(seed)
    ways = [spelling.score(text, complete=True), *(spelling.score(text + c, complete=False) for c in "abc")]
    assert np.logaddexp.reduce(ways) == pytest.approx(spelling.score(text, complete=False), abs=1e-6)


def test_the_best_path_gives_text_drafts_and_distances():
    path = ["_ abc".index(letter) for letter in "_aa_ab _c_"]
    spelling = Spelling(np.log(np.eye(5)[path] * 0.95 + 0.01), " abc")
    assert (spelling.text, spelling.after("Aab,")) == ("aab c", " c")
    assert (spelling.distance("Àab, c!"), spelling.distance("aab")) == (0, 0.4)


def peaked(path, alphabet="ab "):
    scores = np.full((len(path), 1 + len(alphabet)), -9, np.float32)
    scores[np.arange(len(path)), [f"_{alphabet}".index(letter) for letter in path]] = 0
    return Spelling(scores, alphabet)


def test_words_are_aligned_to_their_letters():
    assert peaked("__aab_ _b_b__").align(["Ab,", "-", "bb!"]) == [(2, 5), (5, 5), (8, 11)]


@given(st.text("_ab ", min_size=1, max_size=20), st.lists(st.text("abc?", max_size=4), max_size=5))
def test_any_words_get_times_in_order(path, words):
    times = [time for span in peaked(path).align(words) for time in span]
    assert len(times) == 2 * len(words)
    assert [0, *times, len(path)] == sorted([0, *times, len(path)])
