import json

import numpy as np
import pytest
from tiny import ENGLISH, FRENCH

import speechlm
from speechlm import Audio, OptionError, TagError
from speechlm.audio import read_audio
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.tasks import parse_tag

SHORT = read_audio(ENGLISH, 24000).cut(4.2, 6.7)  # "It was a large safe of the usual type."


def cascade_of(folder, text):
    (folder / "cascade.yaml").write_text(text)
    return speechlm.load(folder / "cascade.yaml")


@pytest.fixture(scope="module")
def cascade(tmp_path_factory):
    return cascade_of(tmp_path_factory.mktemp("cascade"), "recognizer: openai/whisper-base")


def test_the_default_answers_every_tag_of_the_starter_and_hears_more_languages(starter):
    default = speechlm.load("cascade")
    for tag in (*starter.engine.tags, parse_tag("S2ST Japanese English"), parse_tag("MT TTS en fr")):
        assert set(tag.tasks) <= set(default.engine.chain(tag, Options()).tasks)
    assert {"[ASR Swahili]", "[ASR S2TT English German]", "[VC]"} <= set(default.tags)


def test_speech_becomes_speech_through_whisper_t5_and_the_starter(cascade):
    result = cascade.run("S2ST en fr", SHORT)
    assert "usual type" in result.transcript
    assert "habituel" in result.text
    assert 1 < result.audio.seconds < 8
    assert result.chain == "[ASR S2TT S2ST English French]"


def test_whisper_itself_translates_into_english(cascade):
    result = cascade.run("S2TT fr en", FRENCH, direct=True, prefix="Given")
    assert result.text.startswith("Given")
    assert (result.chain, result.transcript) == ("[S2TT French English]", None)
    known = Piece(read_audio(FRENCH, 16000), transcript="Déjà écrit.")
    [segment] = cascade.engine.answer(parse_tag("S2TT fr en"), [known], Options())
    assert segment.transcript == "Déjà écrit."
    assert "favorable" in segment.translation


def test_a_translation_is_timed_by_the_words_that_it_draws_on(cascade):
    piece = Piece(read_audio(ENGLISH, 16000).cut(0, 6.6), attend=True)
    [segment] = cascade.engine.answer(parse_tag("S2TT en fr"), [piece], Options())
    times = dict(zip(segment.text.split(), segment.attended, strict=True))
    assert times["secondes,"] < 1.5
    assert segment.attended[-1] > 4.5


def test_t5_keeps_accents_that_it_cannot_read_and_names_what_it_drops(cascade):
    kept, dropped = cascade.run("MT en fr", ["Muñoz lives in São Paulo. </s> It is big.", "It is in 東京."], nbest=2)
    assert all(word in kept.text for word in ("Muñoz", "São Paulo", "grand"))
    assert len({choice.text for choice in kept.alternatives}) == 2
    assert "東京" in dropped.warnings[0].message


def test_t5_leans_toward_its_last_draft(cascade):
    pieces = [Piece("The house is big.", draft="Cette demeure", bias=bias) for bias in (0, 0.9)]
    free, leaning = cascade.engine.answer(parse_tag("MT en fr"), pieces, Options())
    assert free.text.startswith("La maison")
    assert leaning.text.startswith("Cette demeure")


def test_with_no_renderer_it_speaks_in_its_own_voice_and_refuses_another(tmp_path):
    model = cascade_of(tmp_path, "recognizer: openai/whisper-tiny\nsynthesizer: kokoro\nrenderer: null")
    model.engine.parts.open_synthesizer = lambda _: Echo()
    assert model.run("S2ST en fr", SHORT).audio.seconds == pytest.approx(SHORT.seconds)
    assert any(event.audio for event in model.stream("S2ST en fr", SHORT, policy="pause"))
    assert model.dub("S2ST en fr", SHORT, tmp_path / "dub.wav").text
    with pytest.raises(OptionError, match="no renderer"):
        model.run("TTS en", "Hello.", voice=FRENCH)


def test_noise_gives_no_words(cascade):
    noise = Audio(np.random.default_rng(0).normal(0, 0.05, 32000).astype(np.float32), 16000)
    [segment] = cascade.engine.answer(parse_tag("S2ST en fr"), [Piece(noise, doubtful=True)], Options())
    assert (segment.text, segment.audio, segment.warnings[0].kind) == ("", None, "no-speech")


def test_a_ctc_transcript_gets_case_and_punctuation(tmp_path):
    model = cascade_of(
        tmp_path, "Recognizer:\n  - {name: facebook/wav2vec2-base-960h, languages: English}\nhypotheses: 2"
    )
    result = model.run("S2TT en fr", SHORT)
    assert result.transcript == "It was a large safe of the usual type."
    assert "habituel" in result.text
    with pytest.raises(TagError, match="no recognizer of this cascade knows French"):
        model.run("ASR fr", FRENCH)


class Echo:
    """A synthesizer that always says the same."""

    def knows(self, language):
        return True

    def speak(self, texts, language):
        return [SHORT for _ in texts]


@pytest.mark.parametrize("renderer", ["starter", "null"])
def test_the_renderer_gives_a_synthesizer_the_voice(renderer, tmp_path):
    model = cascade_of(tmp_path, f"synthesizer: kokoro\nrenderer: {renderer}")
    model.engine.parts.open_synthesizer = lambda _: Echo()
    pieces = [Piece("Hello.", voice=read_audio(FRENCH, 24000)), Piece("Hello.")]
    voiced, own = model.engine.answer(parse_tag("TTS en"), pieces, Options())
    assert own.audio is SHORT
    assert (voiced.audio is SHORT) == (renderer == "null")
    assert voiced.audio.seconds == pytest.approx(SHORT.seconds, abs=0.1)


def test_a_model_folder_is_found_beside_the_file(tiny_model, tmp_path):
    (tmp_path / "mine").symlink_to(tiny_model)
    model = cascade_of(tmp_path, "translator: mine")
    assert model.run("MT en fr", "Hi.").text == speechlm.load(tiny_model).run("MT en fr", "Hi.").text


@pytest.mark.parametrize(
    ("settings", "tag", "message"),
    [
        ("recogniser: x", "ASR en", "unknown key recogniser; did you mean recognizer?"),
        ("recognizer: {name: x, languages: [Klingonish]}", "ASR en", "unknown language"),
        ("recognizer: ./nowhere", "ASR en", "nowhere is not a folder"),
        ("hypotheses: 0", "ASR en", "hypotheses"),
        ("translator: starter", "MT en de", "no translator of this cascade translates English text into German"),
        ("synthesizer: null", "TTS en", "no synthesizer of this cascade speaks English"),
        ("renderer: null", "VC", "needs a renderer"),
    ],
)
def test_a_wrong_file_or_tag_gets_one_line(settings, tag, message, cli, tmp_path):
    (tmp_path / "c.yml").write_text(settings)
    done = cli("run", "-m", "c.yml", tag, "Hello", "-o", "out/")
    assert done.status
    assert len(done.errors) == 1
    assert message in done.errors[0]


def test_options_that_no_part_takes_are_refused(cascade):
    with pytest.raises(OptionError, match="terms"):
        cascade.run("MT en fr", "Hello.", terms=["hello=salut"])
    assert (
        json.loads(json.dumps(cascade.engine.describe()))["cascade"]["recognizer"][0]["name"] == "openai/whisper-base"
    )
