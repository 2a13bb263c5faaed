"""The command, with the starter and real judges."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from tiny import ENGLISH, FRENCH

import speechlm
from speechlm.audio import Audio, read_audio
from speechlm.evaluation.voice import VoiceJudge

HAS_VOICE_EXTRA = bool(find_spec("resemblyzer") and find_spec("speechmos"))
ROW = {
    "language": "fr",
    "audio": str(FRENCH),
    "text": "Pour ces raisons, mon avis est défavorable.",
    "target_language": "en",
    "target_text": "For these reasons, my opinion is unfavorable.",
}


@pytest.fixture(autouse=True)
def shared_starter(starter, monkeypatch):
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: starter)


def manifest(*rows):
    Path("test.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return "test.jsonl"


def test_speech_translation_is_scored_from_sound_to_sound(cli):
    rows = manifest(ROW)
    done = cli("evaluate", "[S2ST French English]", rows, "--json", "-o", "out", "--recognizer", "openai/whisper-base")
    report = json.loads(done.out)
    assert (done.status, done.errors[-1]) == (0, "saved: out")
    assert report["wer"] < 50 and report["chrf"] > 30 and report["asr_wer"] < 70 and report["asr_bleu"] > 0
    assert not HAS_VOICE_EXTRA or (0.5 < report["voice_similarity"] < 1 and 1.5 < report["mos"] < 5)
    assert report["settings"]["model"]["parts"]["encoder"]["revision"] and report["settings"]["recognizer"]["revision"]
    assert report == json.loads(Path("out/report.json").read_text())
    assert read_audio("out/audio/000001.wav", 16000).seconds > 1


def test_the_table_goes_to_stdout_and_failures_and_the_folder_to_stderr(cli):
    rows = manifest({"language": "de", "text": "Hallo"}, {**ROW, "audio": "gone.wav"}, ROW, ROW)
    done = cli("evaluate", "[ASR French]", rows, "--limit", 2, "--seed", 7)
    assert done.status == 0
    assert [line.split()[0] for line in done.out.splitlines()] == ["metric", "wer", "cer", "real_time_factor"]
    assert done.errors[0].startswith("failed: test.jsonl:2") and "1 of 3 rows cannot serve" in done.errors[1]
    folder = Path(done.errors[-1].removeprefix("saved: "))
    assert folder.parent == Path("runs/evaluate")
    assert len((folder / "hypotheses.jsonl").read_text().splitlines()) == 2
    assert json.loads((folder / "report.json").read_text())["settings"]["seed"] == 7


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["none.jsonl"], 1), (["test.jsonl", "--limit", 0], 2), (["test.jsonl", "-o", "test.jsonl"], 1)],
)
def test_bad_input_gives_one_line(cli, arguments, status):
    manifest(ROW)
    done = cli("evaluate", "[ASR French]", *arguments)
    assert (done.status, done.out, len(done.errors)) == (status, "", 1)


@pytest.mark.skipif(not HAS_VOICE_EXTRA, reason="needs the voice extra")
def test_a_speaker_is_nearest_to_themself_and_silence_scores_worst():
    judge, english = VoiceJudge(), read_audio(ENGLISH, 16000)
    speaker, silence = judge.embed(english.cut(0, 5)), Audio(np.zeros(16000, np.float32), 16000)
    assert judge.similarity(english.cut(5), speaker) > judge.similarity(read_audio(FRENCH, 16000), speaker) + 0.1
    assert [judge.similarity(silence, speaker), judge.similarity(None, speaker), judge.mos(silence)] == [0, 0, 1]
