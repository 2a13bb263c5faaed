import pytest

from speechlm import OptionError
from speechlm.inference.glossary import relevant_terms

TERMS = ["train station=gare", "spaceship=vaisseau", "Kara"]


def test_a_term_is_shown_when_its_source_is_near_enough_or_unknown():
    assert relevant_terms(TERMS, "Two Train Stations!") == ["gare", "Kara"]
    assert relevant_terms(TERMS, "the trane station") == ["gare", "Kara"]
    assert relevant_terms(TERMS, "space") == ["Kara"]
    assert relevant_terms(TERMS, None) == ["gare", "vaisseau", "Kara"]


def test_a_model_that_was_not_trained_on_terms_refuses_them(starter):
    with pytest.raises(OptionError, match="trained with"):
        starter.run("mt en fr", "Hello.", terms=TERMS)
