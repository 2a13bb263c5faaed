import json
import os
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny import ENGLISH, FRENCH

import speechlm
from speechlm import ModelError, OutputError
from speechlm.audio import read_audio
from speechlm.model import STARTER

CLIP = read_audio(ENGLISH, 16000).cut(0, 1.5)


def speech(folder):
    return speechlm.load(folder, precision="fp32").run("s2st en fr", CLIP).audio.samples


def test_a_whole_copy_gives_the_same_speech_and_a_compact_one_is_smaller(tiny_model, tmp_path):
    speechlm.load(tiny_model).save(tmp_path / "whole")
    speechlm.load(tiny_model).save(tmp_path / "compact", compact=True)
    speechlm.load(tmp_path / "compact").save(tmp_path / "again")
    np.testing.assert_array_equal(speech(tmp_path / "whole"), speech(tiny_model))
    np.testing.assert_array_equal(speech(tmp_path / "again"), speech(tmp_path / "compact"))
    files = {name: [p for p in (tmp_path / name).rglob("*") if p.is_file()] for name in ("whole", "compact")}
    assert {path.suffix for path in files["whole"]} == {".json", ".safetensors"}
    assert sum(p.stat().st_size for p in files["compact"]) < sum(p.stat().st_size for p in files["whole"]) / 3


def test_an_untrained_model_runs_into_its_length_limit_and_says_so(tiny_model):
    result = speechlm.load(tiny_model).run("mt en fr", "Hi.")
    assert {problem.kind for problem in result.warnings} & {"length", "loop"}


def test_saving_never_replaces_a_folder(tiny_model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OutputError, match="already exists"):
        speechlm.load(tiny_model).save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def edit_config(folder, **changes):
    path = folder / "speechlm.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def swap_centroids(folder):
    state = load_file(folder / "tokenizer/weights.safetensors")
    save_file({**state, "codebook.centroids": torch.rand(2, 32, 8)}, folder / "other")
    (folder / "other").replace(folder / "tokenizer/weights.safetensors")


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda folder: edit_config(folder, format=99), "format 99.*upgrade"),
        (lambda folder: edit_config(folder, fingerprints={"tokenizer": "a", "decoder": "b"}), "different tokenizers"),
        (swap_centroids, "not the one"),
        (lambda folder: (folder / "speechlm.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "speechlm.json").unlink(), "not a speechlm model"),
        (lambda folder: os.truncate(folder / "renderer/weights.safetensors", 100), "cannot read"),
        (lambda folder: os.truncate(folder / "decoder/pretrained/model.safetensors", 100), "cannot load"),
        (shutil.rmtree, "there is no model"),
    ],
)
def test_a_damaged_model_names_its_fault(tiny_model, tmp_path, damage, said):
    damage(shutil.copytree(tiny_model, tmp_path / "model"))
    with pytest.raises(ModelError, match=said):
        speech(tmp_path / "model")


def test_a_model_by_hub_name(tiny_model, monkeypatch):
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, revision, **_: asked.append((name, revision)) or tiny_model
    )
    assert "[ASR English]" in speechlm.load("owner/model@v2").tags
    assert set(asked) == {("owner/model", "v2")}


def offline(tmp_path, script, *arguments):
    """Python with no network, empty caches, and no compiler on its path."""
    environment = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "SPEECHLM_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, env={**environment, "PATH": ""}, capture_output=True, text=True, cwd=tmp_path)


def test_an_export_runs_offline_prints_nothing_and_leaves_torch_as_it_was(starter, tmp_path):
    starter.save(tmp_path / "model")
    script = """
import sys, torch, speechlm
def state():
    return torch.get_num_threads(), torch.get_rng_state().tolist(), torch.is_grad_enabled(), torch.get_default_dtype()
before = state()
result = speechlm.load("model").run("s2st fr en", sys.argv[1])
assert "reasons" in result.text and result.audio.seconds > 1 and state() == before
"""
    done = offline(tmp_path, script, FRENCH)
    shutil.rmtree(tmp_path / "model")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_part_that_cannot_be_downloaded_gets_one_line(tmp_path):
    done = offline(tmp_path, "from speechlm.cli import main; main()", "run", "mt en fr", "Hello.")
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "SmolLM2-135M-Instruct" in line and "cannot be downloaded" in line


def test_the_starter_saves_compact_unchanged(starter, tmp_path):
    starter.save(tmp_path / "copy", compact=True)
    for path in STARTER.rglob("*.safetensors"):
        assert (tmp_path / "copy" / path.relative_to(STARTER)).read_bytes() == path.read_bytes()
