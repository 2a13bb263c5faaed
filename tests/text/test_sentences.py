from hypothesis import given
from hypothesis import strategies as st

from speechlm.text.sentences import split_sentences


def test_titles_initials_and_quotes_do_not_end_a_sentence():
    sentences = ["Dr. J. Smith paid 3.5 dollars.", '"Go!" he said.', "« Oui ! » dit-il.", "Fin ?", "你好。", "再见"]
    assert split_sentences(" ".join(sentences), 100) == sentences


def test_an_overlong_sentence_is_cut_at_its_comma():
    halves = ["When the rain had stopped at last,", "we all went down to the river."]
    assert split_sentences(" ".join(halves), 50) == halves


@given(st.text("ab .,;!?é你。", max_size=400), st.integers(8, 60))
def test_pieces_fit_and_lose_nothing(text, limit):
    pieces = split_sentences(text, limit)
    assert all(0 < len(piece) <= limit for piece in pieces)
    assert "".join(pieces).replace(" ", "") == text.replace(" ", "")
