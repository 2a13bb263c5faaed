import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as T
from tiny import FRENCH

from speechlm import Audio, ModelError, TagError
from speechlm.audio import read_audio
from speechlm.inference.recognizer import Recognizer

CLIP = read_audio(FRENCH, 24000)


def test_whisper_hears_past_30_seconds_makes_up_nothing_and_prints_nothing(capfd):
    recognizer = Recognizer("openai/whisper-base")
    long = Audio(np.concatenate([CLIP.samples, np.zeros(30 * CLIP.rate, np.float32), CLIP.samples]), CLIP.rate)
    silence, twice = recognizer.transcribe([Audio(np.zeros(8000, np.float32), 16000), long], "fr")
    assert silence == ""
    assert twice.lower().count("raison") == 2
    assert len(recognizer.source.revision) == 40
    assert capfd.readouterr() == ("", "")
    with pytest.raises(TagError, match="does not know Zulu"):
        recognizer.transcribe([CLIP], "zu")


def test_a_ctc_model_spells_as_transformers_does_whatever_else_is_in_the_batch(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "vocab.json").write_text(json.dumps({"<pad>": 0, "|": 1, "a": 2, "b": 3, "<unk>": 4}))
    tokenizer, features = T.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json")), T.Wav2Vec2FeatureExtractor()
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = T.Wav2Vec2ForCTC(T.Wav2Vec2Config(vocab_size=4, conv_dim=[8] * 7, **sizes)).eval()
    for part in (tokenizer, features, network):
        part.save_pretrained(tmp_path)
    short = CLIP.resample(16000).cut(1, 2)
    logits = network(**features(short.samples, sampling_rate=16000, return_tensors="pt")).logits
    expected = " ".join(tokenizer.decode(logits[0].argmax(-1)).split())
    recognizer = Recognizer(str(tmp_path))
    assert recognizer.transcribe([short, CLIP, CLIP.cut(1, 1.001)], "fr")[0] == expected != ""
    # A blank keeps a double letter, and unknown tokens are dropped.
    frames = torch.eye(5)[[2, 2, 0, 2, 1, 4, 3]][None]
    recognizer._model.network.forward = lambda **_: SimpleNamespace(logits=frames)
    assert recognizer.transcribe([short], "fr") == ["aa b"]


def test_a_model_of_another_kind_is_refused(tmp_path):
    T.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="is a llama model"):
        Recognizer(str(tmp_path))
