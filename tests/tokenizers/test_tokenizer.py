import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F
from transformers import WhisperFeatureExtractor, WhisperModel

from speechlm import AudioError, ModelError
from speechlm.audio import read_audio
from speechlm.runtime import Runtime
from speechlm.storage.hub import Source
from speechlm.tokenizers.codebook import Codebook
from speechlm.tokenizers.tokenizer import SpeechTokenizer

SPEECH = read_audio(tiny.ENGLISH, 16000).samples


@pytest.mark.parametrize("kind", tiny.ENCODERS)
def test_units_depend_on_neither_the_batch_nor_saving(kind, tmp_path):
    tokenizer = tiny.tokenizer(tiny.encoder(kind, tmp_path / "encoder"), levels=2, projected=kind != "hubert")
    clips = [SPEECH[:30000], 0.01 * SPEECH[40000:72000], SPEECH[80000:90000]]
    together = tokenizer.tokenize(clips)
    assert [clip.units.shape for clip in together] == [(60, 2), (60, 2), (20, 2)]
    assert len(np.unique(together[0].units)) > 2
    tokenizer.save(tmp_path / "saved", compact=False)
    loaded = SpeechTokenizer.load(tmp_path / "saved", tiny.EXACT)
    assert loaded.fingerprint() == tokenizer.fingerprint()
    for clip, expected in zip(clips, together, strict=True):
        np.testing.assert_array_equal(loaded.tokenize([clip])[0].units, expected.units)


def test_whisper_on_thirty_seconds_equals_transformers(tmp_path):
    encoder = tiny.tokenizer(tiny.encoder("whisper", tmp_path)).encoder
    audio = np.resize(SPEECH, 480_000)
    features = WhisperFeatureExtractor()(audio, sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        [ours] = encoder(torch.tensor(audio)[None], [3])
        expected = WhisperModel.from_pretrained(tmp_path).encoder(features).last_hidden_state
    torch.testing.assert_close(ours, expected, atol=2e-3, rtol=0)


def test_a_whisper_encoder_that_transformers_saved_alone_gives_the_same_units(tmp_path):
    whole = tiny.tokenizer(tiny.encoder("whisper", tmp_path / "whole"))
    WhisperModel.from_pretrained(tmp_path / "whole").encoder.save_pretrained(tmp_path / "half")
    half = tiny.tokenizer(Source(name=str(tmp_path / "half")))
    np.testing.assert_array_equal(half.tokenize([SPEECH])[0].units, whole.tokenize([SPEECH])[0].units)


@pytest.mark.parametrize("kind", tiny.ENCODERS)
def test_the_fast_path_finds_the_same_features(kind, tmp_path):
    exact = tiny.tokenizer(tiny.encoder(kind, tmp_path))
    fast = SpeechTokenizer(exact.config, exact.quantizer, Runtime("cpu"))
    [(_, found)], [(_, expected)] = (tokenizer.features([SPEECH[:32000]]) for tokenizer in (fast, exact))
    assert (found - expected).norm() < 0.1 * expected.norm()


def test_a_middle_layer_equals_transformers_hidden_state(tmp_path):
    encoder = tiny.tokenizer(tiny.encoder("hubert", tmp_path)).encoder
    audio = torch.tensor(SPEECH[None, :12800])
    with torch.no_grad():
        states = encoder.network(encoder._inputs(audio), output_hidden_states=True).hidden_states
        torch.testing.assert_close(encoder(audio, [2])[0], F.layer_norm(states[2], (32,))[:, :40])


def test_limits_are_named(tmp_path):
    source = tiny.encoder("whisper", tmp_path)
    with pytest.raises(AudioError, match=r"limit of 29\.6 s"):
        tiny.tokenizer(source).tokenize([np.zeros(480_000, np.float32)])
    with pytest.raises(ModelError, match="no layer 7"):
        tiny.tokenizer(source, layers=(7,)).tokenize([SPEECH])


def test_each_rvq_level_quantizes_what_is_left():
    codebook = Codebook(2, 3, 1)
    codebook.centroids[..., 0] = torch.tensor([[0.0, 10, 20], [-1, 0, 1]])
    units = codebook.encode(torch.tensor([[9.2], [20.9]]))
    assert units.tolist() == [[1, 0], [2, 2]]
    assert codebook.decode(units).tolist() == [[9], [21]]
    assert codebook.decode(units[:, :1]).tolist() == [[10], [20]]
