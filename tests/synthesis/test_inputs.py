import pytest

from speechlm.errors import SpeechLMError
from speechlm.synthesis.inputs import Inputs

PAIRS = [("en", "No, it is not.", "fr", "Non."), ("en", "End", "fr", "Fin")]
BODY = "No, it is not.\tNon.\nEnd\tFin\n"


def read(tmp_path, name, content, *languages):
    (tmp_path / name).write_text(content, encoding="utf-8")
    rows = Inputs((tmp_path / name,), *languages)
    return [(row.language, row.text, row.target_language, row.target_text) for row in rows]


@pytest.mark.parametrize(
    ("name", "content", "languages"),
    [
        ("a.tsv", BODY, ("en", "fr")),
        ("a.tsv", "en\tfr\n" + BODY, ()),
        ("a.tsv", '"No, it is not."\t"Non."\n"End"\t"Fin"\n', ("en", "fr")),
        ("a.tsv", "en\tfr\tscore\rNo, it is not.\tNon.\t1\rEnd\tFin\t2\r", ()),
        ("a.tsv", "My pairs\n\nSource\tTarget\n" + BODY, ("en", "fr")),
        ("a.csv", "\ufeffFrench;English\r\nNon.;No, it is not.\r\n;\r\nFin;End\r\n", ("en",)),
        ("a.csv", 'text,translation\n"No, it is not.",Non.\nEnd,Fin\n', ("en", "fr")),
        ("a.jsonl", '{"id": 1, "en": "No, it is not.", "fr": "Non."}\n{"en": "End", "fr": "Fin"}', ()),
        ("a.jsonl", '{"translation": {"en": "No, it is not.", "fr": "Non."}}\n{"en": "End", "fr": "Fin"}', ()),
    ],
)
def test_parallel_text_is_read_as_people_keep_it(tmp_path, name, content, languages):
    assert read(tmp_path, name, content, *languages) == PAIRS


def test_plain_lines_are_never_taken_for_a_header(tmp_path):
    lines = ["[Music]", "Hi, Li, come here", "Text", "Start, end"]
    assert read(tmp_path, "a.txt", "\n".join(lines), "en", "fr") == [("en", line, "fr", None) for line in lines]


@pytest.mark.parametrize(
    ("name", "content", "languages", "message"),
    [
        ("a.tsv", BODY, ("en",), "give --target-language"),
        ("a.tsv", "Yes;Oui\n", ("en", "fr"), "has no tabs"),
        ("a.csv", "Yes,Oui\n", ("en", "fr"), "needs a header"),
        ("a.tsv", "en\tfr\tde\nYes\tOui\tJa\n", (), "choose with --language"),
        ("a.jsonl", '{"text": "Yes"}', (), "give --language"),
        ("a.jsonl", '{"text": "Oui", "language": "fr"}', ("en",), "has the language fr, not en"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, name, content, languages, message):
    with pytest.raises(SpeechLMError, match=message):
        read(tmp_path, name, content, *languages)
