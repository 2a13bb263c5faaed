"""The plumbing, around an engine that answers from a table."""

import json
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import jiwer
import numpy as np
import pytest
import sacrebleu
from tiny import ENGLISH, FRENCH

from speechlm import Audio, InputError, OptionError, OutputError, Segment, SpeechLM
from speechlm.data.manifest import Row
from speechlm.evaluation import evaluate, listening, usable
from speechlm.inference import recognizer
from speechlm.inference.engine import Limits
from speechlm.storage.hub import Source

SAID, MEANT = "Pour ces raisons, mon avis est défavorable.", "For these reasons, my opinion is unfavourable."
HEARD, TRANSLATED = "Pour ces raisons mon ami est défavorable", "For these reasons, my friend is unfavourable."
ROW = Row("fr", audio=Path(FRENCH), text=SAID, target_language="en", target_text=MEANT, where="m.jsonl:1")
BROKEN = replace(ROW, audio=Path("missing.wav"), where="m.jsonl:2")
TONE = np.sin(np.arange(8000, dtype=np.float32) / 9)


class FakeEngine:
    voice_seconds, sample_rate = 1.0, 16000

    def __init__(self, translation=TRANSLATED):
        self.translation, self.pieces = translation, []

    def chain(self, tag, options):
        return replace(tag, tasks=("ASR", "S2TT", "S2ST")) if tag.hears and tag.target else tag

    def limits(self, tag):
        return Limits(20, 30, 300)

    def describe(self):
        return {"device": "cpu"}

    def answer(self, tag, pieces, options):
        self.pieces += pieces
        sound = Audio(TONE, 16000) if tag.speaks else None
        return [Segment(self.translation, HEARD, self.translation, sound) for _ in pieces]


class FakeRecognizer:
    def __init__(self, name, runtime):
        self.source = Source(name=name)

    def knows(self, language):
        return language != "zu"

    def transcribe(self, clips, language):
        return [TRANSLATED] * len(clips)


@pytest.fixture(autouse=True)
def no_pretrained_judges(monkeypatch):
    monkeypatch.setattr(recognizer, "Recognizer", FakeRecognizer)
    monkeypatch.setitem(sys.modules, "resemblyzer", None)


@pytest.fixture
def model():
    return SpeechLM(FakeEngine())


@pytest.mark.parametrize(
    ("tag", "changes", "expected"),
    [
        ("[ASR French]", {}, True),
        ("[ASR French]", {"text": None}, False),
        ("[ASR English]", {}, False),
        ("[ASR English]", {"target_audio": Path("x.wav")}, True),
        ("[MT English French]", {}, True),
        ("[MT French German]", {}, False),
        ("[S2TT French English]", {"target_text": None}, False),
        ("[ASR S2TT French English]", {"target_text": None}, True),
        ("[S2ST French English]", {"target_text": None, "target_language": None}, True),
        ("[S2ST French German]", {}, False),
        ("[TTS English]", {}, True),
        ("[VC]", {"audio": None}, False),
    ],
)
def test_a_row_serves_a_tag_in_either_direction(tag, changes, expected):
    assert usable(tag, replace(ROW, **changes)) is expected


def test_a_chain_scores_each_part_and_a_failed_clip_counts_as_empty(model):
    report = evaluate(model, "[S2TT French English]", [BROKEN, ROW, Row("de", text="Hallo")])
    said, heard = "pour ces raisons mon avis est défavorable", HEARD.lower()
    assert report.scores["wer"] == pytest.approx(100 * jiwer.wer([said, said], ["", heard]))
    assert report.scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(["", TRANSLATED], [[MEANT, MEANT]]).score)
    assert set(report.scores) == {"wer", "cer", "bleu", "chrf", "real_time_factor"}
    assert [report.counts[name] for name in ("rows", "failed", "skipped")] == [2, 1, 1]
    assert [(row.where, bool(row.error)) for row in report.hypotheses] == [("m.jsonl:2", True), ("m.jsonl:1", False)]


def test_the_target_side_can_be_the_input(model):
    row = Row("en", text=MEANT, target_language="fr", target_text=SAID, target_audio=Path(FRENCH))
    assert evaluate(model, "[ASR French]", [row]).scores["wer"] == pytest.approx(100 / 7)


@pytest.mark.parametrize(("language", "tokenizer"), [("zh", "zh"), ("ja", "char"), ("ko", "char"), ("de", "13a")])
def test_bleu_is_tokenized_for_the_target_language(model, language, tokenizer):
    report = evaluate(model, f"[MT fr {language}]", [replace(ROW, target_language=language)])
    assert f"tok:{tokenizer}|" in report.signatures["bleu"]


def test_speech_is_scored_against_what_was_meant_and_against_the_reference(model):
    report = evaluate(model, "[S2ST French English]", [ROW])
    assert report.scores["asr_wer"] == 0
    assert 0 < report.scores["asr_bleu"] < 100
    assert "mos" not in report.scores
    assert report.notes == ['voice_similarity and mos are left out: they need pip install ".[voice]"']
    assert evaluate(model, "[S2ST French English]", [ROW, BROKEN]).scores["asr_wer"] == 50


def test_a_language_that_the_recognizer_lacks_is_named_and_not_scored(model):
    report = evaluate(model, "[TTS Zulu]", [Row("zu", text="Sawubona.")])
    assert "asr_wer" not in report.scores
    assert "Zulu" in report.notes[0]


def test_tts_is_prompted_with_another_readable_clip_of_the_speaker(model):
    rows = [replace(row, speaker="a") for row in (BROKEN, ROW, replace(ROW, audio=Path(ENGLISH), where="m.jsonl:3"))]
    report = evaluate(model, "[TTS French]", [*rows[1:], rows[0], replace(ROW, audio=None), BROKEN])
    assert [row.voice_from for row in report.hypotheses] == ["m.jsonl:3", "m.jsonl:1", "m.jsonl:1", None, None]
    assert [bool(row.error) for row in report.hypotheses] == [False] * 4 + [True]
    assert sum(piece.voice is not None for piece in model.engine.pieces) == 3


def test_outputs_are_not_kept_in_memory(model, monkeypatch):
    alive, counts = weakref.WeakSet(), []

    def judge(self, batch):
        alive.update(answer.speech for answer, _ in batch)
        counts.append(len(alive))

    monkeypatch.setattr(listening.SpeechJudge, "judge", judge)
    evaluate(model, "[TTS French]", [replace(ROW, audio=None)] * 100, batch_size=2)
    assert max(counts) <= 24


def test_the_folder_has_every_hypothesis_and_trusts_no_text(tmp_path):
    row = replace(ROW, id="../../<b>", model_labelled=("target_text", "speaker"))
    model = SpeechLM(FakeEngine("<script>alert(1)</script>"))
    report = evaluate(model, "[S2ST French English]", [row, BROKEN], output=tmp_path, temperature=0.5)
    saved = [json.loads(line) for line in (tmp_path / "hypotheses.jsonl").read_text().splitlines()]
    assert json.loads((tmp_path / "report.json").read_text()) == report.to_dict()
    assert (saved[0]["reference_translation"], saved[0]["chain"]) == (MEANT, "[ASR S2TT S2ST French English]")
    assert "missing.wav" in saved[1]["error"]
    assert sorted(path.name for path in (tmp_path / "audio").iterdir()) == ["000001-source.flac", "000001.wav"]
    html = (tmp_path / "index.html").read_text()
    assert "<script>" not in html and "<b>" not in html and 'src="audio/000001.wav"' in html
    assert report.counts["model_labelled"] == {"target_text": 1}
    assert "target_text is model-labelled in 1 of 2 rows" in html
    assert isinstance(report.settings["seed"], int)


def test_a_rerun_replaces_only_its_own_files(model, tmp_path):
    evaluate(model, "[TTS English]", [ROW, ROW], output=tmp_path)
    (tmp_path / "audio" / "000009.wav").write_text("mine")
    with pytest.raises(OutputError, match="is an input"):
        evaluate(model, "[ASR French]", [replace(ROW, audio=tmp_path / "audio" / "000002.wav")], output=tmp_path)
    evaluate(model, "[TTS English]", [ROW], output=tmp_path)
    assert sorted(path.name for path in (tmp_path / "audio").iterdir()) == ["000001.wav", "000009.wav"]


def test_someone_elses_file_is_never_overwritten(model, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(OutputError, match="not from an evaluation"):
        evaluate(model, "[MT French English]", [ROW], output=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("tag", "keywords", "error", "message"),
    [
        ("[ASR German]", {}, InputError, "none of the 1 rows can serve"),
        ("[ASR French]", {"protocol": "wmt"}, OptionError, "covost2, cvss, fleurs"),
        ("[ASR French]", {"beam": 2}, OptionError, "no option beam"),
        ("[ASR French]", {"voice": FRENCH}, OptionError, "makes none"),
        ("[TTS French]", {"voice": "missing.wav"}, InputError, "missing.wav"),
    ],
)
def test_a_wrong_request_is_refused_before_anything_is_written(model, tmp_path, tag, keywords, error, message):
    with pytest.raises(error, match=message):
        evaluate(model, tag, [ROW], output=tmp_path / "out", **keywords)
    assert not (tmp_path / "out").exists()
