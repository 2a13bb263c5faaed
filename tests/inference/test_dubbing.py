import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from tiny import FRENCH
from tones import RATE, Engine, bursts, hear_tones, say, strongest

import speechlm
from speechlm import Audio, InputError, SpeechLM
from speechlm.audio import read_audio
from speechlm.audio.waveform import AAC_OPTIONS

TAG = "s2st en fr"
LONG = "green blue red green 0.2 " * 4 + "stop."  # it takes two cues
TALK = Audio(np.concatenate([say(f"1 red green stop. 2 {LONG} 30"), say("blue red why? 2", pitch=220)]), RATE)


@pytest.fixture
def engine(monkeypatch, tmp_path):
    hear_tones(monkeypatch)
    monkeypatch.chdir(tmp_path)
    made = Engine()
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: SpeechLM(made))
    return made


def dub(engine, source=TALK, output="dub.wav", **options):
    engine.calls.clear()
    return SpeechLM(engine).dub(TAG, Audio(say(source), RATE) if isinstance(source, str) else source, output, **options)


def spoken(engine):
    return [piece.source for piece in engine.asked("TTS")]


def heard():
    return bursts(read_audio("dub.wav", RATE), gap=0.3)


def test_each_line_starts_with_its_source_in_its_speakers_voice(engine):
    result, made = dub(engine), read_audio("dub.wav", RATE)
    assert len(made.samples) == len(TALK.samples) and not result.warnings
    assert [start for start, _ in heard()] == pytest.approx([start for start, _ in bursts(TALK, gap=1)], abs=0.01)
    assert [strongest(made.cut(*span).samples) for span in heard()] == pytest.approx([120, 120, 220], abs=6)


@pytest.mark.parametrize(
    ("pause", "text", "seconds", "late"),
    [
        (9, "RED VERY BLUE STOP.", 3.8 / 1.1, False),
        (1.9, "RED VERY BLUE STOP.", 3.18, False),
        (1.2, "RED BLUE STOP.", 2.48, False),
        (0.6, "RED BLUE STOP.", 2.8 / 1.3, True),
    ],
    ids=["borrows the pause", "hurries", "takes fewer words", "is reported"],
)
def test_a_long_translation_is_fitted_and_never_cut(engine, pause, text, seconds, late):
    engine.letter_seconds, lines = 0.2, []
    result = dub(engine, f"red very blue stop. {pause} green red blue red why? 9", on_line=lines.append)
    assert (lines[0].text, lines[0].audio.seconds) == (text, pytest.approx(seconds, abs=0.02))
    assert [problem.kind for problem in result.warnings] == ["overrun"] * late
    sounding = sum(end - start for start, end in bursts(read_audio("dub.wav", RATE)))
    assert sounding == pytest.approx(sum(line.audio.seconds for line in lines), abs=0.1)


def test_a_last_line_that_cannot_fit_makes_the_dub_longer(engine):
    engine.letter_seconds = 0.5
    [problem] = dub(engine, "red stop.").warnings
    assert "the dub ends 2.8 s late" in problem.message and heard()[0][1] == pytest.approx(4.5 / 1.3, abs=0.05)


def test_the_original_can_stay_under_the_dub(engine):
    dub(engine, original=0.25)
    made = read_audio("dub.wav", RATE)
    assert made.seconds == pytest.approx(TALK.seconds, abs=0.001)
    assert np.abs(made.cut(9, 10).samples - 0.2 * TALK.cut(9, 10).samples).max() < 0.005 < made.cut(9, 10).samples.std()


def test_a_model_with_only_the_chain_dubs_too(engine):
    dub(Engine(["asr s2tt s2st en fr"]), "1 red stop. 3 blue why? 1")
    assert [start for start, _ in heard()] == pytest.approx([1, 4.64], abs=0.01)


def test_an_interrupted_dub_resumes_to_the_same_file(engine):
    def interrupt(line):
        if line.text.startswith("GREEN"):
            raise KeyboardInterrupt

    dub(engine, output="whole.wav", batch_size=1)
    calls = len(engine.calls)
    with pytest.raises(KeyboardInterrupt):
        dub(engine, batch_size=1, on_line=interrupt)
    calls -= len(engine.calls)
    assert not list(Path().glob("*dub.wav*"))
    dub(engine, batch_size=1)
    assert len(engine.calls) == calls and spoken(engine) == ["BLUE RED WHY?"]
    assert Path("dub.wav").read_bytes() == Path("whole.wav").read_bytes()


def test_other_options_or_another_source_reuse_nothing_stale(engine):
    dub(engine, "red stop. 2")
    assert dub(engine, "blue stop. 2").text == "BLUE STOP."
    dub(engine, "blue stop. 2", seed=5)
    assert spoken(engine) == ["BLUE STOP."]


@pytest.mark.parametrize("name", ["script.json", "script.srt"])
def test_only_what_was_edited_is_spoken_again(engine, name):
    dub(engine, save_script=name)
    first, script = Path("dub.wav").read_bytes(), Path(name).read_text()
    Path(name).write_text("\ufeff" + script, newline="\r\n")
    dub(engine, script=name)
    assert not engine.calls and Path("dub.wav").read_bytes() == first
    Path(name).write_text(script.replace("BLUE RED WHY?", "Un autre très long texte ?"))
    assert dub(engine, script=name).text.endswith("STOP. Un autre très long texte ?")
    assert [len(pieces) for _, pieces in engine.calls] == [1] and spoken(engine) == ["Un autre très long texte ?"]
    assert strongest(read_audio("dub.wav", RATE).cut(*heard()[2]).samples) == pytest.approx(220, abs=6)


def test_a_sentence_of_several_cues_is_spoken_whole(engine):
    dub(engine, save_script="a.srt")
    Path("a.srt").write_text(Path("a.srt").read_text().replace("GREEN BLUE", "<i>VERT</i>", 1))
    dub(engine, script="a.srt")
    assert Path("a.srt").read_text().count("-->") == 4 and len(spoken(engine)) == 1
    assert spoken(engine)[0].startswith("VERT RED") and spoken(engine)[0].endswith("GREEN STOP.")


def test_lines_can_be_moved_dropped_and_translated_again(engine):
    dub(engine, save_script="a.json")
    first, second, third = json.loads(Path("a.json").read_text())["segments"]
    rows = [third | {"start": 20, "end": 21}, first | {"transcript": "Paris red."}, second | {"text": ""}]
    Path("a.json").write_text(json.dumps({"segments": rows}))
    for _ in range(2):
        assert dub(engine, script="a.json").text == "PARIS RED. BLUE RED WHY?"
        assert [start for start, _ in heard()] == pytest.approx([1, 20], abs=0.01)


@pytest.mark.parametrize(
    ("tag", "field", "text"),
    [("s2tt en fr", "text", "Oui."), ("s2tt en fr", "translation", "Oui."), ("asr en", "text", "OUI.")],
)
def test_the_json_of_run_is_a_script_whichever_field_is_edited(engine, tag, field, text):
    script = SpeechLM(engine).run(tag, TALK).to_dict()
    script["segments"][0][field] = "Oui."
    Path("a.json").write_text(json.dumps(script))
    result = dub(engine, script="a.json")
    assert (result.segments[0].text, result.segments[-1].text) == (text, "BLUE RED WHY?")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.json", "{", "not JSON"),
        ("a.json", "[]", "segments"),
        ("a.json", '{"segments": [{"start": "1", "end": 2, "text": "a"}]}', "segment 1: it needs"),
        ("a.json", '{"segments": [{"start": 1, "end": 2, "transcript": "a", "txt": "b"}]}', "'txt' is not known"),
        ("a.json", '{"segments": [{"start": 3, "end": 2, "text": "a"}]}', "before it starts"),
        ("a.srt", "", "no lines"),
        ("a.srt", "Bonjour", "not SubRip"),
        ("a.srt", "1\n01:00:00,000 --> 01:00:01,000\nOui\n", "the recording lasts"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\nOui\n\n2\n00:03 -> 00:04\nNon\n", "after cue 1"),
    ],
)
def test_a_bad_script_is_refused_before_any_work(engine, name, content, said):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=said):
        dub(engine, "red 4", script=name)
    assert [path.name for path in Path().iterdir()] == [name]


def film(path, delay=0):
    with av.open(path, "w") as container:
        picture = container.add_stream("libx264", rate=5, width=32, height=32)
        sound = container.add_stream("aac", rate=RATE, layout="mono", options=AAC_OPTIONS)
        for shade in range(30):
            container.mux(picture.encode(av.VideoFrame.from_ndarray(np.full((32, 32, 3), 8 * shade, np.uint8))))
        frame = av.AudioFrame.from_ndarray(say("1 red green stop. 2")[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts, frame.time_base = RATE, delay * RATE, Fraction(1, RATE)
        container.mux([*picture.encode(None), *sound.encode(frame), *sound.encode(None)])
    return Path(path)


def pictures(path):
    with av.open(path) as container:
        return [(round(frame.time, 1), frame.to_ndarray().tobytes()) for frame in container.decode(video=0)]


@pytest.mark.parametrize(("source", "output", "delay"), [("a.mp4", "b.mkv", 0), ("a.mkv", "b.mp4", 1)])
def test_a_video_keeps_its_picture_and_the_dub_is_in_step_with_it(engine, source, output, delay):
    result = dub(engine, film(source, delay), output)
    assert [picture for _, picture in pictures(output)] == [picture for _, picture in pictures(source)]
    with av.open(output) as container:
        start = next(frame.time for frame in container.decode(audio=0) if frame.to_ndarray().std() > 0.02)
    assert start - pictures(output)[0][0] == pytest.approx(1 + delay, abs=0.1)
    assert result.segments[0].start == pytest.approx(1 + delay, abs=0.1)  # so subtitles are in step too


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([TAG, "a.mp4", "-o", "a.mp4"], "is an input"),
        ([TAG, "a.mp4", "-o", "b.mp4", "--script", "a.srt", "--save-script", "a.srt"], "is an input"),
        ([TAG, "a.mp4", "-o", "b.mp4", "--takes", "b.mp4"], "of their own"),
        ([TAG, "a.mp4", "-o", "b.mp4", "--takes", "a.srt"], "not a database"),
        ([TAG, "a.mp4", "-o", "b.mp4", "--save-script", "b.doc"], ".json or .srt"),
        ([TAG, "a.mp4", "-o", "b.webm"], "try .mkv"),
        ([TAG, "a.mp4", "-o", "b.avi"], "must end in"),
        ([TAG, "a.mp4", "-o", "."], "must end in"),
        ([TAG, FRENCH, "-o", "b.mp4"], "has no picture"),
        ([TAG, "gone.mp4", "-o", "b.mp4"], "No such file"),
        ([TAG, "a.mp4", "-o", "b.mp4", "--max-pace", "0.5"], "from 1 to 2"),
        (["asr en", "a.mp4", "-o", "b.mp4"], "translated speech"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(engine, cli, arguments, said):
    Path("a.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nOui\n")
    before = {path: path.read_bytes() for path in (film("a.mp4"), Path("a.srt"))}
    done = cli("dub", *arguments)
    assert done.status and len(done.errors) == 1 and said in done.errors[0]
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_the_starter_dubs_a_recording(cli, starter, monkeypatch):
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: starter)
    Audio(np.pad(read_audio(FRENCH, RATE).samples, 3 * RATE), RATE).save("talk.wav")
    done = cli("dub", "s2st fr en", "talk.wav", "-o", "dub.wav")
    assert (done.status, done.errors) == (0, []) and "reasons" in done.out
    assert read_audio("dub.wav", RATE).seconds == pytest.approx(read_audio("talk.wav", RATE).seconds, abs=0.001)
    assert heard()[0][0] == pytest.approx(float(done.out.split()[0]), abs=0.2) and heard()[0][0] > 3
