import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from tiny import ENGLISH, FRENCH

import speechlm
from speechlm.audio import read_audio
from speechlm.cli import common


@pytest.fixture
def run(cli, starter, monkeypatch):
    monkeypatch.setattr(speechlm, "load", lambda *_, **__: starter)
    return lambda *arguments: cli("run", *arguments)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--help"], 0, "export"),
        (["run", "--help"], 0, "[S2ST English French]"),
        (["tags"], 0, "[VC]"),
        (["run", "[ARS English]", "a.wav"], 2, "did you mean ASR"),
        (["run", "[ASR German]", "a.wav"], 2, "it knows [ASR English]"),
    ],
)
def test_help_and_wrong_tags_answer_without_torch(arguments, status, said):
    script = "import sys; sys.modules['torch'] = None; from speechlm.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert done.returncode == status and said in done.stdout + done.stderr


def test_the_main_job(run):
    done = run("[S2ST French English]", FRENCH, "-o", "out.mp3")
    assert (done.status, done.errors) == (0, [])
    assert "reasons" in done.out and read_audio("out.mp3", 16000).seconds > 1


def test_one_line_an_input_even_when_one_fails(run):
    Path("empty.wav").touch()
    done = run("asr fr", FRENCH, "empty.wav", FRENCH)
    first, failed, last = done.out.splitlines()
    assert (done.status, done.errors, failed) == (1, ["error: empty.wav is empty"], "")
    assert "raisons" in first and last == first


def test_a_warning_comes_after_the_line_that_it_is_about(run, monkeypatch):
    monkeypatch.setattr(common, "complain", print)
    text, warning = run("asr en", FRENCH).out.splitlines()[:2]
    assert "warning" not in text and warning.startswith("warning")


def test_a_text_with_nothing_to_say_gets_a_warning(run):
    assert run("tts en", "...", "-o", "a.wav").errors == ["warning: ...: the text has no words to speak"]


def test_json_has_every_part(run):
    result = json.loads(run("asr s2tt fr en", FRENCH, "--format", "json").out)
    assert "raisons" in result["transcript"] and "reasons" in result["translation"]
    assert result["input"] == str(FRENCH) and result["segments"][0]["end"] > 2


def test_the_extension_chooses_the_text_format(run):
    assert run("asr en", ENGLISH, "-o", "new/talk.vtt").out == ""
    assert Path("new/talk.vtt").read_text().startswith("WEBVTT\n\n00:00:00.")


def test_inputs_of_the_same_name_get_files_of_their_own(run):
    shutil.copy(FRENCH, "french.mp3")
    assert run("asr fr", FRENCH, "french.mp3", "-o", "out/", "-f", "srt").status == 0
    assert sorted(path.name for path in Path("out").iterdir()) == ["1-french.srt", "2-french.srt"]


def test_text_from_arguments_files_and_stdin(run, monkeypatch):
    Path("notes.txt").write_bytes("\ufeffOù est la gare ?\r\n".encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Où est la gare ?\n".encode())))
    lines = run("mt fr en", "Où est la gare ?", "notes.txt", "-", "-o", "-").out.splitlines()
    assert len(lines) == 3 and len(set(lines)) == 1 and "station" in lines[0]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["s2st fr en", "in.mp3", "-o", "in.mp3"], "is an input"),
        (["s2st fr en", "in.mp3", "-o", "link.mp3"], "is an input"),
        (["tts fr", "Oui.", "--voice", "in.mp3", "-o", "./in.mp3"], "is an input"),
        (["s2st fr en", "in.mp3"], "-o out.wav"),
        (["s2st fr en", "in.mp3", "in.mp3", "-o", "a.wav"], "a folder"),
        (["s2st fr en", "in.mp3", "-o", "a.xyz"], "must end in"),
        (["s2st fr en", "in.mp3", "-o", "in.mp3/a.wav"], "not a folder"),
        (["s2st fr en", "gone\n.wav", "-o", "a.wav"], "No such file"),
        (["asr fr", "in.mp3", "-o", "a.wav"], "makes text"),
        (["asr fr", "in.mp3", "-o", "a.mp4"], "makes text"),
        (["s2st fr en", "in.mp3", "-o", "-"], "-o out.wav"),
        (["mt fr en", "in.mp3"], "takes text"),
        (["mt fr en", __file__], "only .txt files"),
        (["mt fr en", "Oui.", "-f", "srt"], "need times"),
        (["tts fr", "Oui.", "--prefix", "a", "-o", "a.wav"], "writes none"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(run, arguments, said):
    shutil.copy(FRENCH, "in.mp3")
    Path("link.mp3").symlink_to("in.mp3")
    done = run(*arguments)
    assert done.status and len(done.errors) == 1 and said in done.errors[0]
    assert sorted(path.name for path in Path().iterdir()) == ["in.mp3", "link.mp3"]
    assert Path("in.mp3").read_bytes() == FRENCH.read_bytes()
