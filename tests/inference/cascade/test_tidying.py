import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechlm.inference.cascade.fillers import without_fillers
from speechlm.inference.cascade.punctuation import is_bare, punctuated
from speechlm.inference.results import Word
from speechlm.text.normalize import plain


def timed(text):
    """A slash is a long pause."""
    return [Word(word, place, place + 1) for place, word in enumerate(text.split()) if word != "/"]


def written(words):
    return " ".join(word.text for word in words)


@pytest.mark.parametrize(
    ("language", "said", "meant"),
    [
        ("en", "Um, I I think, uh, it is it is fine.", "I think it is fine."),
        ("en", "The the end, um. Uh, go on.", "The end. Go on."),
        ("en", "UM THE THE END", "THE END"),
        ("fr", "Euh, je je ne sais pas.", "Je ne sais pas."),
        ("en", "Hmm.", ""),
    ],
)
def test_fillers_and_restarts_are_removed(language, said, meant):
    assert written(without_fillers(timed(said), language)) == meant


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "She had had enough of Bora Bora."),
        ("en", "Dial five five 9 9 for the ER."),
        ("en", "Stop it. Stop it. It is 5 mm wide."),
        ("fr", "Nous nous levons, et vous vous couchez."),
        ("de", "Er kommt um acht."),
    ],
)
def test_what_is_meant_is_kept(language, text):
    assert written(without_fillers(timed(text), language)) == text


def test_the_decoder_finds_sentences_questions_and_names(starter):
    words = timed("WHERE DO YOU LIVE / I LIVE IN LONDON WITH TOM")
    text = written(punctuated(words, "en", starter.engine.model.decoder))
    assert text == "Where do you live? I live in London with Tom."


def test_with_no_decoder_pauses_end_sentences():
    assert written(punctuated(timed("hola amigo / hasta luego"), "es", None)) == "Hola amigo. Hasta luego."


@given(st.lists(st.sampled_from(["a", "I", "don't", "été", "7", "/"]), max_size=8), st.integers(0, 3))
def test_punctuation_changes_no_word_no_time_and_no_given_word(said, given_words):
    words = timed(" ".join(said))
    restored = punctuated(words, "en", None, given_words)
    assert [(plain(w.text), w.start, w.end) for w in restored] == [(plain(w.text), w.start, w.end) for w in words]
    assert list(restored[:given_words]) == words[:given_words]


def test_only_text_with_one_case_and_no_marks_is_bare():
    assert list(map(is_bare, ["IT'S ME", "it's me", "It's me", "yes, me"])) == [True, True, False, False]
