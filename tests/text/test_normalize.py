import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechlm.text.normalize import clean, normalize, plain


@pytest.mark.parametrize(
    ("typed", "language", "normal"),
    [
        ("WHERE IS THE TRAIN STATION?", "en", "Where is the train station?"),
        ("where is the train station", "en", "Where is the train station?"),
        ("i think it’s late", "en", "I think it's late."),
        ("Good night 😀👍🏽", "en", "Good night."),
        ("\ufeffThe\u00a0ﬁrst\tone…", "en", "The first one..."),
        ("NASA", "en", "NASA."),
        ("iPhones are dear!!!", "en", "iPhones are dear!"),
        ("Où est la gare\u202f?", "fr", "Où est la gare ?"),
        ("Où est la gare?", "fr", "Où est la gare ?"),
        (unicodedata.normalize("NFD", "Il a été là."), "fr", "Il a été là."),
        ("", "en", ""),
        ("你好", "zh", "你好"),
    ],
)
def test_typed_text_becomes_training_text(typed, language, normal):
    assert normalize(typed, language) == normal


@given(st.text())
def test_cleaning_twice_changes_nothing(text):
    assert clean(clean(text)) == clean(text)


@given(st.text("abcÉé 12.,?!'’\u202f"), st.sampled_from(["en", "fr"]))
def test_normalizing_keeps_every_word(text, language):
    assert plain(normalize(text, language)) == plain(text)
