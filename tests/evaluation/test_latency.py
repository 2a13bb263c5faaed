import argparse
import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import toy_speech
from toy_speech import RATE, speech, written

import speechlm
from speechlm import Audio, OutputError
from speechlm.data.manifest import Row
from speechlm.evaluation import compare, evaluate, latency, replay

WORDS = range(20)


def test_the_metrics_equal_simulevals():
    delays = [1000, 1000, 2000, 3000, 4000, 4000]
    expected = {"al": 200, "laal": 866.667, "ap": 0.9375, "dal": 1111.111, "start_offset": 1000, "end_offset": 0}
    assert latency.lags(delays, 4000, 4) == pytest.approx(expected, abs=1e-3)
    assert latency.average_token_delay(delays, speech=True) == pytest.approx(1550)
    assert latency.average_token_delay([3, 4, 5, 5, 5], speech=False) == 3
    assert latency.lags([4500, 4600], 4000, 4)["al"] == 4500


def test_erasure_is_words_erased_over_the_final_length():
    texts = ["a b c d e f", "a x c d e f g h i", "a b c d e f g h"]
    shown = [text.split() for text in texts]
    assert latency.erasure(shown) == 13 / 8
    assert latency.settling_times(shown, [1, 2, 3]) == [1, *[3] * 7]


def test_speech_waits_for_the_chunk_before_it():
    starts = latency.playing_times([2, 3, 9], [2, 2, 2])
    assert starts == [2, 4, 9]
    assert latency.ear_voice_span(starts, [2, 2, 2], [5, 5, 5], (0, 6)) == 3


@pytest.fixture
def model(monkeypatch):
    """Each answer takes `engine.cost` seconds on the evaluation's clock."""
    toy_speech.hear_levels(monkeypatch)
    model = toy_speech.model()
    model.engine.cost = 0.1
    monkeypatch.setattr(replay, "perf_counter", lambda: model.engine.cost * len(model.engine.asked))
    return model


@pytest.fixture
def row(tmp_path, monkeypatch):
    monkeypatch.setattr(Row, "read_audio", lambda *_: Audio(speech(WORDS, pause=0), RATE))
    texts = {"text": written("s", WORDS), "target_text": written("t", WORDS)}
    return Row("en", audio=tmp_path / "a.wav", target_language="fr", where="m.jsonl:1", **texts)


def test_the_backlog_stays_bounded_when_compute_is_slower_than_speech(model):
    model.engine.cost = 1.5
    timed = list(
        replay.replay(model.stream("asr en"), Audio(speech(*(range(n, n + 30) for n in range(0, 300, 30))), RATE))
    )
    assert "".join(item.event.committed for item in timed).count(" ") == 299
    assert len(model.engine.asked) < timed[-1].event.time / 1.4
    assert max(item.elapsed - item.delay for item in timed) <= 4600


def test_a_stream_is_scored_for_quality_and_latency(model, row):
    scores = evaluate(model, "s2st en fr", [row], policy="local-agreement:chunk=1", recognizer=None).scores
    assert (round(scores["bleu"]), scores["wer"], scores["erasure"], scores["end_offset"]) == (100, 0, 0, 0)
    assert scores["start_offset"] == 2000 and scores["start_offset_ca"] == pytest.approx(2200)
    assert scores["laal"] < scores["laal_ca"] < scores["ear_voice_span"] and "asr_bleu" not in scores


def test_text_is_scored_in_words(model, row):
    scores = evaluate(model, "mt en fr", [row], policy="wait-k:k=3").scores
    assert scores["al"] == scores["dal"] == 3 and "laal_ca" not in scores


def test_policies_are_compared_in_a_table_and_a_plot(model, row, cli, monkeypatch):
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: model)
    fields = {name: getattr(row, name) for name in ("language", "text", "target_language", "target_text")}
    Path("m.jsonl").write_text(json.dumps({**fields, "audio": "a.wav"}))
    given = ("evaluate", "s2tt en fr", "m.jsonl", "--stream", "--policy", "wait-k", "-o", "out")
    lines = cli(*given, "--policy", "pause", "--latency", "low", "--latency", "high").out.splitlines()
    assert [line.split(":")[0] for line in lines[1:]] == ["wait-k", "wait-k", "pause", "pause"]
    assert Path("out/quality-latency.png").read_bytes()[1:4] == b"PNG"
    lags = [run["laal"] for run in json.loads(Path("out/comparison.json").read_text())["policies"].values()]
    assert lags[0] < lags[1] < lags[2]
    assert json.loads(cli(*given, "--json").out)["settings"]["policy"].startswith("wait-k")
    assert cli("evaluate", "s2tt en fr", "m.jsonl", "--policy", "pause").status == 2


def test_a_comparison_overwrites_only_its_own_files(model, row, tmp_path):
    (tmp_path / "comparison.json").write_text("mine")
    with pytest.raises(OutputError, match="not from an evaluation"):
        compare(model, "asr en", [row], output=tmp_path)


def test_an_agent_writes_all_that_is_left_at_the_last_segment(model, monkeypatch):
    class GenericAgent:
        def __init__(self, args):
            self.args = args
            self.reset()

        def reset(self):
            self.states = SimpleNamespace(source=[], source_finished=False, source_sample_rate=RATE)

    def write(content, finished):
        return content, finished

    agents, found = SimpleNamespace(GenericAgent=GenericAgent, ReadAction=lambda: None, WriteAction=write), []
    stand_in = SimpleNamespace(agents=agents, SpeechSegment=None, entrypoint=found.append)
    for name in ("simuleval", "simuleval.utils", "simuleval.data.segments"):
        monkeypatch.setitem(sys.modules, name, stand_in)
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: model)
    runpy.run_path(str(Path(__file__).parents[2] / "inference/simuleval_speech_to_text.py"))
    parser, arguments = argparse.ArgumentParser(), ["--tag", "s2tt en fr", "--preset", "medium"]
    parser.add_argument("--device")
    parser.add_argument("--latency-metrics")
    assert not parser.parse_known_args(arguments)[0].latency_metrics  # it reads its own first, abbreviations too
    found[0].add_args(parser)
    agent = found[0](parser.parse_args(arguments))
    actions, segments = [], toy_speech.chunks(speech(WORDS, pause=0))
    for segment in segments:
        agent.states.source += segment.tolist()
        agent.states.source_finished = segment is segments[-1]
        actions.append(agent.policy())
    texts, finished = zip(*filter(None, actions), strict=True)
    assert " ".join(texts) == written("t", WORDS) and finished == (False,) * (len(texts) - 1) + (True,)
