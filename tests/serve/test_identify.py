from types import SimpleNamespace

import pytest
from tiny import ENGLISH, FRENCH

from speechlm.audio import read_audio
from speechlm.inference.identify import speech_language, text_language
from speechlm.tasks import parse_tag


@pytest.mark.parametrize(
    ("text", "languages", "expected"),
    [
        ("Merci", ["en", "fr"], "fr"),
        ("Yes", ["fr", "en"], "en"),
        ("¿Dónde está la estación?", ["en", "es", "fr"], "es"),
        ("Hello.", ["en", "ain"], None),
    ],
)
def test_the_language_of_a_text(starter, text, languages, expected):
    assert text_language(starter.engine, text, languages) == expected


def test_an_engine_that_only_transcribes_is_judged_by_its_readings(starter):
    engine, tags = SimpleNamespace(answer=starter.engine.answer), [parse_tag("asr en"), parse_tag("asr fr")]
    clips = [read_audio(path, 16_000).cut(0, 3) for path in (ENGLISH, FRENCH)]
    assert [speech_language(engine, clip, tags) for clip in clips] == ["en", "fr"]
