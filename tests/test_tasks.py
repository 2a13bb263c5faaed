import iso639
import pytest

from speechlm import TagError
from speechlm.languages import language_code, language_name
from speechlm.tasks import Tag, best_chain, parse_tag


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("[ASR English]", "[ASR English]"),
        ("asr EN", "[ASR English]"),
        (" [ast fre  eng] ", "[S2TT French English]"),
        ("[ASR AST S2ST en-US pt_BR]", "[ASR S2TT S2ST English Portuguese]"),
        ("mt mt en", "[MT Maltese English]"),
        ("asr ast", "[ASR Asturian]"),
        ("MT scottish gaelic greek", "[MT Scottish Gaelic Greek]"),
        ("asr english PLAIN", "[ASR English plain]"),
        ("s2tt English to French", "[S2TT English French]"),
        ("mt to en", "[MT Tonga English]"),
        ("vc", "[VC]"),
    ],
)
def test_a_tag_may_be_typed_many_ways(typed, meant):
    assert str(parse_tag(typed)) == meant


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("[]", "empty"),
        ("[ARS English]", "did you mean ASR"),
        ("[ASR S2T English French]", "did you mean S2"),
        ("[ASR Englsh]", "did you mean English"),
        ("[ASR]", "one language"),
        ("[ASR", "in quotes"),
        ("[MT English]", "two different languages"),
        ("[MT en en]", "two different languages"),
        ("[S2ST ASR English French]", "not a chain"),
    ],
)
def test_a_malformed_tag_names_its_fault(typed, said):
    with pytest.raises(TagError, match=said):
        parse_tag(typed)


def test_every_iso_language_reads_back_from_its_prompt():
    for language in iso639.iter_langs():
        if language.pt3:
            code = language_code(language.pt3)
            assert language_code(language_name(code)) == code
            assert parse_tag(str(Tag(("ASR",), code))) == Tag(("ASR",), code)


KNOWN = [parse_tag(tag) for tag in ("asr en", "s2tt en fr", "asr s2tt s2st en fr", "asr s2tt en fr")]


@pytest.mark.parametrize(
    ("asked", "used"), [("asr en", "asr en"), ("s2tt en fr", "asr s2tt en fr"), ("s2st en fr", "asr s2tt s2st en fr")]
)
def test_a_plain_tag_is_answered_by_the_best_chain(asked, used):
    assert best_chain(parse_tag(asked), KNOWN) == parse_tag(used)


def test_direct_keeps_the_tag_itself():
    assert best_chain(KNOWN[1], KNOWN, direct=True) == KNOWN[1]


def test_an_untrained_tag_lists_the_trained_ones():
    with pytest.raises(TagError, match=r"not trained on \[ASR French\]; it knows \[ASR English\], \[S2TT"):
        best_chain(parse_tag("asr fr"), KNOWN)
