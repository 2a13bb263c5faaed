import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tiny import EXACT

from speechlm.errors import ModelError, OptionError, TagError
from speechlm.inference.synthesizers import contract, load_synthesizer, names_synthesizer
from speechlm.inference.synthesizers.kokoro import SOURCE, WEIGHTS
from speechlm.inference.synthesizers.kokoro.batches import batches

NAMES = ("af_heart", "af_bella", "am_adam", "ff_siwis", "im_nicola")


@pytest.fixture(scope="module")
def kokoro(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("voices"), np.random.default_rng(0)
    for name in NAMES:
        np.tile(random.normal(0, 0.05, 256), 510).astype("<f4").tofile(folder / f"{name}.bin")
    return load_synthesizer(f"kokoro:{folder}", EXACT)


def error(ours, reference):
    return np.linalg.norm(ours - reference) / np.linalg.norm(reference)


def test_a_sentence_sounds_the_same_in_any_batch(kokoro, monkeypatch):
    ids = [kokoro.ids(line) for line in kokoro.phonemes(["Hi.", "Good day to you."], "en")]
    styles = [kokoro.voices.style(number, "en", 5) for number in (0, 1)]
    alone = next(kokoro.network.speak(ids[:1], styles[:1]))
    monkeypatch.setattr(kokoro.network, "frame_budget", 10_000)
    padded, longer = kokoro.network.speak(ids, styles)
    assert len(padded) < len(longer) and error(padded, alone) < 0.02


def test_kokoro_agrees_with_its_onnx_graph(kokoro):
    """Given the graph's excitation, since the phases of its empty bins are rounding noise."""
    model, ids, style = (
        onnx.load(SOURCE.folder([WEIGHTS]) / WEIGHTS),
        kokoro.ids("hˈI."),
        kokoro.voices.style(0, "en", 4),
    )
    [name] = (node.input[0] for node in model.graph.node if node.name.endswith("noise_convs.0/Conv"))
    model.graph.output.add(name=name)
    feed = {"input_ids": [ids], "style": [style], "speed": np.ones(1, np.float32)}
    [reference], [excitation] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)

    def exchange(module, inputs, ours):
        own = ours[0, : excitation.shape[1]]
        assert error(own[:, :11].numpy(), excitation.T[:, :11]) < 0.1
        own.copy_(torch.tensor(excitation.T))

    with kokoro.network.vocoder.excitation.register_forward_hook(exchange):
        ours = next(kokoro.network.speak([ids], [style]))
    # The graph leaves out the division by its windows' overlap.
    assert error(1.5 * ours[20:-20], reference[20:-20]) < 1e-3


def test_each_text_gets_its_own_sentences_however_long(kokoro, monkeypatch):
    heard = []
    monkeypatch.setattr(kokoro.network, "speak", lambda ids, _: (heard.append(i) or np.ones(len(i)) for i in ids))
    sounds = kokoro.speak(["One. Two.", "...", "ΩΨ " * 150], "en", [1, -2, 2**70])
    assert [len(sound.samples) for sound in sounds] == [len(heard[0] + heard[1]), 0, sum(map(len, heard[2:]))]
    assert max(map(len, heard)) <= 512 < len(sounds[2].samples)


@pytest.mark.parametrize(
    ("language", "written", "said"),
    [
        ("en", "It costs $3.50.", "It costs three dollars fifty cents."),
        ("en", "Ask Dr. Smith.", "Ask doctor Smith."),
        ("en", "GIVE IT TO US", "give it to us"),
        ("fr", "M. Dupont a 21 ans.", "monsieur Dupont a vingt-et-un ans."),
    ],
)
def test_text_is_pronounced_as_it_is_said(kokoro, language, written, said):
    first, second = kokoro.phonemes([written, said], language)
    assert first == second != ""


def test_phonemes_are_in_kokoros_alphabet_with_punctuation_and_no_language_marks(kokoro):
    assert kokoro.phonemes(["Joy, my child!"], "en") == ["ʤˈY, mI ʧˈIld!"]
    [french] = kokoro.phonemes(["« Le week-end à Washington ? »"], "fr")
    assert set(french) <= kokoro.alphabet.keys() - set("()") and french.endswith("?”")


def test_a_number_names_one_voice_in_every_language(kokoro):
    style = kokoro.voices.style
    assert len({style(number, "en", 9).tobytes() for number in range(200)}) == 200
    assert np.array_equal(style(7, "en", 9), style(7, "fr", 9))
    assert np.array_equal(style(None, "fr", 9), kokoro.voices.styles["ff_siwis"][8])


@given(st.lists(st.integers(1, 50)), st.integers(1, 200))
def test_batches_hold_everything_once_within_the_budget(lengths, budget):
    groups = list(batches(lengths, budget))
    assert sorted(index for group in groups for index in group) == list(range(len(lengths)))
    assert all(len(group) == 1 or len(group) * max(lengths[i] for i in group) <= budget for group in groups)


def test_piper_speaks_its_own_language_only():
    piper = load_synthesizer("piper:en_US-ljspeech-medium", EXACT)
    short, nothing, long = piper.speak(["Hello.", "", "Hello. It is 42."], "en")
    assert nothing.seconds == 0 < short.seconds < long.seconds and short.rate == piper.sample_rate
    with pytest.raises(TagError, match="does not speak French"):
        piper.speak(["Bonjour."], "fr")


def test_bad_names_and_missing_extras_are_refused(tmp_path, monkeypatch):
    assert names_synthesizer("kokoro") and not names_synthesizer("owner/kokoro")
    with pytest.raises(OptionError, match="no voice such as"):
        load_synthesizer("piper:nobody", EXACT)
    with pytest.raises(ModelError, match="holds no Kokoro voices"):
        load_synthesizer(f"kokoro:{tmp_path}", EXACT)
    monkeypatch.setattr(contract, "find_spec", lambda _: None)
    with pytest.raises(ModelError, match=r'pip install "\.\[kokoro\]"'):
        load_synthesizer("kokoro", EXACT)
