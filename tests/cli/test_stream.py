import io
import json
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import toy_speech
from toy_speech import RATE, speech, written

import speechlm
from speechlm import Audio
from speechlm.audio import read_audio
from speechlm.inference.live import sources

SENTENCES = (range(9), range(9, 14))
SOUND = speech(*SENTENCES)
TRANSLATION = written("t", *SENTENCES)


@pytest.fixture(autouse=True)
def toy(cli, monkeypatch):
    toy_speech.hear_levels(monkeypatch)
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: toy_speech.model())
    monkeypatch.setattr("speechlm.inference.live.Stream.warm_up", lambda _: None)
    Audio(SOUND, RATE).save("talk.wav")


def text_of(result):
    events = [json.loads(line) for line in result.out.splitlines()]
    assert result.status == 0 and events[-1]["final"]
    return "".join(event["committed"] for event in events)


def pipe(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data)))


def test_a_file_raw_samples_and_text_give_json_lines(cli, monkeypatch):
    assert text_of(cli("stream", "s2tt en fr", "talk.wav", "--policy", "local-agreement")) == TRANSLATION
    pipe(monkeypatch, (SOUND * 32768).astype("<i2").tobytes())
    assert text_of(cli("stream", "s2tt en fr", "-")) == TRANSLATION
    pipe(monkeypatch, b"s1 s2 s3\ns4")
    assert text_of(cli("stream", "mt en fr", "-")) == "t1 t2 t3.\nt4."
    assert text_of(cli("stream", "mt en fr", "s1 s2 s3")) == "t1 t2 t3."


def test_speech_is_written_where_it_would_be_heard(cli):
    events = map(json.loads, cli("stream", "s2st en fr", "talk.wav", "-o", "out.wav").out.splitlines())
    start, sound = next(event["time"] for event in events if event["audio_seconds"]), read_audio("out.wav", RATE)
    assert not sound.cut(0, start).samples.any() and sound.cut(start, start + 0.1).samples.any()


def test_ctrl_c_ends_the_microphone_and_loses_nothing(cli, monkeypatch):
    over = threading.Event()

    def microphone(rate):
        yield from toy_speech.chunks(SOUND[:-RATE])
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        over.wait(30)

    monkeypatch.setattr(sources, "microphone", microphone)
    assert text_of(cli("stream", "s2tt en fr", "--microphone")) == TRANSLATION
    over.set()


def test_a_terminal_shows_captions(cli, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    cli("stream", "s2tt en fr", "talk.wav")
    assert all(f"{written('t', words)}\n" in screen.getvalue() for words in SENTENCES)
    assert "\x1b[2;3m" in screen.getvalue() and "committed" not in screen.getvalue()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["asr en"], "one source"),
        (["asr en", "missing.wav"], "cannot read missing.wav"),
        (["asr en", "talk.wav", "--latency", "zero"], "low, medium or high"),
        (["asr en", "talk.wav", "-o", "out.wav"], "makes none"),
        (["mt en fr", "--microphone"], "takes text"),
        (["s2st en fr", "talk.wav"], "name a file"),
        (["s2st en fr", "talk.wav", "-o", "talk.wav"], "is an input"),
        (["s2st en fr", "missing.wav", "-o", "out.wav"], "cannot read missing.wav"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, cause):
    result = cli("stream", *arguments)
    assert result.status and not result.out and len(result.errors) == 1 and cause in result.errors[0]
    assert [path.name for path in Path().iterdir()] == ["talk.wav"]
