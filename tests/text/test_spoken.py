import pytest
from hypothesis import given
from hypothesis import strategies as st

from speechlm.text.numbers import lost_numbers
from speechlm.text.profiles import Profiles
from speechlm.text.spoken import spoken


@pytest.mark.parametrize(
    ("written", "language", "said"),
    [
        ("It costs $3.50.", "en", "It costs three dollars fifty cents."),
        ("20% of 1,200", "en", "twenty percent of one thousand two hundred"),
        ("In 1988, on the 21st", "en", "In nineteen eighty-eight, on the twenty-first"),
        ("at 3:05 or 4:00", "en", "at three oh five or four o'clock"),
        ("-5°C & 3.14", "en", "minus five degrees Celsius and three point one four"),
        ("a 4-month-old", "en", "a four-month-old"),
        ("555-0123", "en", "five five five, zero one two three"),
        ("3,50 € et 1 200 $", "fr", "trois euros cinquante centimes et mille deux cents dollars"),
        ("le 1er à 14h30", "fr", "le premier à quatorze heures trente"),
        ("3 millions €", "fr", "trois millions d'euros"),
        ("tengo 21", "es", "tengo veintiuno"),
        ("2.000 personas", "es", "dos mil personas"),
    ],
)
def test_digits_and_symbols_are_written_out(written, language, said):
    assert spoken(written, language) == said


@given(st.text("0123456789 .,:-/$€%hster", max_size=30), st.sampled_from(["en", "fr"]))
def test_no_digit_is_left(text, language):
    assert not any(map(str.isdigit, spoken(text, language)))


@pytest.mark.parametrize(
    ("english", "french", "lost"),
    [
        ("I have 12 cats.", "J'ai douze chats.", []),
        ("1,200 dogs", "1 200 chiens", []),
        ("in nineteen eighty-eight", "en 1988", []),
        ("at 3 pm", "à 15 h", []),
        ("It is 3.5 m.", "Il fait 3,5 m.", []),
        ("1,200 dogs", "1 300 chiens", ["1200"]),
        ("forty-two dogs", "des chiens", ["42"]),
    ],
)
def test_a_number_may_change_form_but_not_value(english, french, lost):
    assert lost_numbers(english, "en", french, "fr") == lost


def test_profiles_speak_up_only_for_a_clear_difference():
    profiles = Profiles.of([("en", "where is the nearest station"), ("fr", "où est la gare la plus proche")])
    assert profiles.likelier("La gare est proche.", "en") == "fr"
    assert profiles.likelier("La gare est proche.", "fr") is None
    assert profiles.likelier("Zxq", "en") is None
