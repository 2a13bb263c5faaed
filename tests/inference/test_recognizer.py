import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as T
from tiny import ENGLISH, EXACT, FRENCH

from speechlm import Audio, ModelError, TagError
from speechlm.audio import read_audio
from speechlm.inference.engine import Piece
from speechlm.inference.options import Options
from speechlm.inference.recognizer import Recognizer
from speechlm.tasks import parse_tag

CLIP = read_audio(FRENCH, 24000)
SPEECH = {"en": read_audio(ENGLISH, 16000).cut(0, 6.6), "fr": read_audio(FRENCH, 16000)}


@pytest.fixture(scope="module")
def whisper():
    return Recognizer("openai/whisper-tiny", EXACT).model


def test_whisper_writes_what_transformers_does(whisper):
    processor = T.WhisperProcessor.from_pretrained("openai/whisper-tiny")
    network = T.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    inputs = processor([clip.samples for clip in SPEECH.values()], sampling_rate=16000, return_tensors="pt")
    segments = whisper.hear(parse_tag("ASR S2TT fr en"), list(map(Piece, SPEECH.values())), Options())
    for task, texts in (("transcribe", [s.transcript for s in segments]), ("translate", [s.text for s in segments])):
        expected = processor.batch_decode(
            network.generate(**inputs, language="fr", task=task), skip_special_tokens=True
        )
        assert texts[1] == expected[1].strip()
    assert segments[0].text == expected[0].strip()
    assert [[problem.kind for problem in segment.warnings] for segment in segments] == [["language"], []]


def test_beams_and_prefixes_of_one_clip_do_not_reach_another(whisper):
    tag, options = parse_tag("ASR en"), Options(nbest=3)
    pieces = [
        Piece(SPEECH["en"].cut(0, 2)),
        Piece(SPEECH["en"].cut(4.2), "<|fr|> It is"),
        Piece(SPEECH["en"].cut(2, 4)),
    ]
    together = whisper.hear(tag, pieces, options)
    assert together[1].text.startswith("<|fr|> It is")
    for piece, segment in zip(pieces, together, strict=True):
        [alone] = whisper.hear(tag, [piece], options)
        assert [a.text for a in alone.alternatives] == [a.text for a in segment.alternatives]


def test_whisper_times_words_as_the_speller_does(whisper, starter):
    [segment] = whisper.hear(parse_tag("ASR en"), [Piece(SPEECH["en"], attend=True)], Options())
    spelt = {word.text: word.start for word in starter.run("ASR en", SPEECH["en"]).segments[0].words[::-1]}
    heard = {word.text: word.start for word in segment.words[::-1]}
    assert len(shared := spelt.keys() & heard.keys()) > 10
    assert np.median([abs(spelt[word] - heard[word]) for word in shared]) < 0.1
    assert len(segment.attended) == len(segment.words) == len(segment.text.split())
    assert [whisper.identify(clip) for clip in SPEECH.values()] == ["en", "fr"]


def test_whisper_hears_past_30_seconds_makes_up_nothing_and_prints_nothing(capfd):
    recognizer = Recognizer("openai/whisper-tiny")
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
    recognizer = Recognizer(str(tmp_path), EXACT)
    assert recognizer.transcribe([short, CLIP, CLIP.cut(1, 1.001)], "fr")[0] == expected != ""
    # A blank keeps a double letter, and unknown tokens are dropped.
    frames = torch.eye(5)[[2, 2, 0, 2, 1, 4, 3]][None]
    recognizer.model._parts[0].forward = lambda **_: SimpleNamespace(logits=frames)
    assert recognizer.transcribe([short], "fr") == ["aa b"]
    [plain, forced] = recognizer.model.hear(parse_tag("ASR fr"), [Piece(short), Piece(short, "Ah,")], Options(nbest=2))
    assert [(word.text, round(7 * word.start), round(7 * word.end)) for word in plain.words] == [
        ("aa", 0, 4),
        ("b", 6, 7),
    ]
    assert plain.alternatives[0].text == "aa b" != plain.alternatives[1].text
    assert forced.text == "Ah, b"


def test_a_model_of_another_kind_is_refused(tmp_path):
    T.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="is a llama model"):
        Recognizer(str(tmp_path)).knows("en")
