"""The scripts beside the package, and the examples in the docs. The training scripts have their own tests."""

import gzip
import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from tiny import EXAMPLES, FRENCH

import speechlm
from speechlm.data.manifest import read_manifest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def script(monkeypatch, tmp_path, starter):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(speechlm, "load", lambda: starter)

    def call(path, *arguments):
        monkeypatch.setattr(sys, "argv", [path, *arguments])
        runpy.run_path(str(ROOT / path), run_name="__main__")

    return call


def test_a_folder_is_translated(script):
    Path("in").mkdir()
    shutil.copy(FRENCH, "in")
    Path("in/notes.txt").write_text("Not sound.")
    script("inference/translate_folder.py", "s2st fr en", "in", "out")
    assert [path.name for path in Path("out").iterdir()] == ["french.mp3.wav"]


def test_the_telephone_prompts_are_split_by_sentence(script):
    lines = [f"p{n}: Frase numero {'abcdefghijklmnopqrst'[n // 2]} aqui.{' Adios.' * (n % 2)}" for n in range(40)]
    for language, voice in (("es", "es_MX_f_Allison"), ("en", "en_US_f_Allison")):
        listing = Path(f"usr/share/doc/asterisk-core-sounds-{language}/core-sounds-{language}.txt.gz")
        listing.parent.mkdir(parents=True)
        listing.write_bytes(gzip.compress("\n".join(lines).encode()))
        (sounds := Path("usr/share/asterisk/sounds", voice)).mkdir(parents=True)
        for n in range(40):
            (sounds / f"p{n}.g722").write_bytes(bytes(range(256)) * 8)
    script("training/telephone_prompts.py", ".", "data")
    train, test, shuffled = (list(read_manifest(f"data/{name}.jsonl")) for name in ("train", "test", "shuffled"))
    assert train and test and not {row.text[:14] for row in train} & {row.text[:14] for row in test}
    assert train != shuffled and sorted(row.audio for row in train) == sorted(row.audio for row in shuffled)


def test_the_python_page_runs(script, capsys):
    Path("examples").symlink_to(EXAMPLES)
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)), {})
    assert Path("out.wav").exists() and "cannot read missing.wav" in capsys.readouterr().out


def test_no_script_folder_shadows_a_package():
    assert not [path for path in ROOT.glob("*/__init__.py") if path.parent.name != "speechlm"]
