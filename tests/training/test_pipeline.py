import json
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import tiny
import torch
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import speechlm
from speechlm.data.examples import ExampleOptions
from speechlm.data.manifest import Row, read_manifest, write_manifest
from speechlm.data.token_sets import TokenSet
from speechlm.errors import ModelError
from speechlm.inference.synthesizers import Synthesizer
from speechlm.model import Model
from speechlm.synthesis import splicing
from speechlm.training import project
from speechlm.training.learners.decoder import DecoderLearner


@pytest.fixture
def train(cli, trained, tokenized):
    return lambda *arguments: cli("train", trained, f"output={tokenized}", *arguments)


def entries(run, split, stage="decoder"):
    [log] = run.glob(f"{stage}*/log.jsonl")
    return [entry[split] for entry in map(json.loads, log.read_text().splitlines()) if split in entry]


def decoder_weights(run):
    return load_file(run / "model/decoder/pretrained/model.safetensors")


def test_every_task_is_learned_logged_and_can_be_prompted(trained):
    run = trained.parent / "run"
    first, *_, last = entries(run, "held_out")
    assert len(first) == 8 and all(last[task] < first[task] for task in first)
    assert {"tokens_per_second", "mfu", "ASR"} <= entries(run, "train")[0].keys()
    assert EventAccumulator(str(next(run.glob("renderer-*/tensorboard")))).Reload().Tags()["audio"] == ["sample"]
    [report] = run.glob("tokenizer-*/report.json")
    assert json.loads(report.read_text())["bits_per_second"] == 200 and report.with_suffix(".png").exists()
    model = speechlm.load(run / "model")
    assert len(model.tags) == 15 and not model.engine.model.tokenizer.spells("en")
    assert model.run("s2st fr en", tiny.FRENCH).chain == "[ASR S2TT S2ST French English]"


def test_only_the_stages_that_a_change_reaches_run_again(train, tokenized):
    def ran(*arguments):
        return [line.split(":")[0] for line in train(*arguments).errors if ": in /" in line]

    assert ran("--stage", "renderer") == ["renderer"] and not (tokenized / "model").exists()
    assert ran() == ["decoder", "model"]
    before = decoder_weights(tokenized)
    assert ran("decoder.training.row_tokens=999") == []
    assert ran("decoder.training.steps=2") == ["decoder", "model"]
    assert not torch.equal(decoder_weights(tokenized)["lm_head.weight"], before["lm_head.weight"])
    assert ran() == []
    torch.testing.assert_close(decoder_weights(tokenized), before, atol=0, rtol=0)


def test_tied_weights_are_kept_once(trained):
    [best] = trained.parent.glob("run/decoder-*/best.safetensors")
    assert {"network.lm_head.weight", "heads.weight"} & load_file(best).keys() == {"network.lm_head.weight"}


def test_lora_changes_linear_layers_by_its_rank_and_norms_not_at_all(train, trained, tokenized):
    assert train("decoder.lora.rank=2").status == 0
    before, after = load_file(trained.parent / "backbone/model.safetensors"), decoder_weights(tokenized)
    change = after["model.layers.0.mlp.up_proj.weight"] - before["model.layers.0.mlp.up_proj.weight"]
    assert torch.linalg.matrix_rank(change, atol=1e-5) == 2
    assert torch.equal(after["model.norm.weight"], before["model.norm.weight"])


def test_from_scratch_with_rvq_input_every_option_and_an_autoregressive_renderer(train, tokenized, tmp_path):
    (tmp_path / "plain.txt").write_text("Some ordinary text.\n\nAnd more.\n" * 3)
    options = dict.fromkeys(ExampleOptions.model_fields, 0.3)
    decoder = [
        "scratch=true",
        "shape.num_hidden_layers=1",
        "input_levels=2",
        "training.workers=1",
        f"examples={options}",
    ]
    data = ["data.plain_text.en=./plain.txt", "data.augment.copies=1", "renderer.method=autoregressive"]
    assert train(*(f"decoder.{change}" for change in decoder), *data).status == 0
    assert {"TEXT", "agreement"} <= {name for entry in entries(tokenized, "train") for name in entry}
    speechlm.load(tokenized / "model").save(tmp_path / "compact", compact=True)
    model = speechlm.load(tmp_path / "compact")
    assert model.run("tts en", "A cab.").audio.seconds > 0
    assert model.run("mt en fr", "A cab.", terms=["cab=taxi"]).text


def test_a_new_language_keeps_the_tokenizer_the_renderer_and_the_old_tags(cli, trained, tmp_path):
    base = trained.parent / "run/model"
    rows = [replace(row, language="sw") for row in read_manifest(trained.parent / "data/train.jsonl")]
    rows[3] = replace(rows[3], audio=tmp_path / "gone.wav")
    write_manifest(rows, tmp_path / "sw.csv")
    (tmp_path / "c.yaml").write_text(
        f"output: run\nstart_from: {base}\nprecision: fp32\ndata: {{train: sw.csv}}\n"
        "decoder: {tasks: {ASR: 1}, training: {tokens: 300, batch: 2}}\nevaluate: {tags: ASR Swahili}\n"
    )
    assert "stages: tokens, decoder, model, evaluate" in cli("train", "c.yaml", "--check").out
    done = cli("train", "c.yaml")
    assert done.out == f"{tmp_path}/run/model\n"
    assert any("1 of 24 clips cannot be used" in line and "sw.csv:5" in line for line in done.errors)
    assert set(speechlm.load("run/model").tags) == {*speechlm.load(base).tags, "[ASR Swahili]"}
    for part in ("tokenizer", "renderer"):
        assert (tmp_path / f"run/model/{part}/weights.safetensors").read_bytes() == (
            base / part / "weights.safetensors"
        ).read_bytes()
    assert "cer" in json.loads(next(tmp_path.glob("run/evaluate-*/scores.json")).read_text())["[ASR Swahili]"]


def test_a_ready_token_set_is_trained_on_unless_another_tokenizer_made_it(cli, trained, tmp_path):
    [made] = trained.parent.glob("run/tokens-*/train")
    shutil.copytree(made, tmp_path / "ready")
    (tmp_path / "c.yaml").write_text(
        f"output: run\nstart_from: {trained.parent}/run/model\nprecision: fp32\nevaluate: null\n"
        "data: {train: ready, held_out: 0.2}\ndecoder: {training: {steps: 2, batch: 7}}\n"
    )
    assert "tokens: 8 training and 2 held-out rows, with 20 clips" in cli("train", "c.yaml").errors
    assert len(entries(tmp_path / "run", "held_out")[-1]) == 8
    for change, said in (("start_from=starter", "another tokenizer"), ("data.test=ready", "is a manifest")):
        refused = cli("train", "c.yaml", "output=other", change)
        assert refused.status and said in refused.errors[-1] and f"{tmp_path}/ready" in refused.errors[-1]
    assert not (tmp_path / "other").exists()


class Hummer(Synthesizer):
    """A synthesizer that holds a tone for each letter, at a pitch that follows the voice."""

    def knows(self, language):
        return language in ("en", "fr")

    def phonemes(self, texts, language):
        return [text.lower() for text in texts]

    def speak_phonemes(self, phonemes, language, voices):
        pitches = (
            np.repeat([ord(c) + voice for c in text], 1000) for text, voice in zip(phonemes, voices or [0], strict=True)
        )
        return [speechlm.Audio(np.sin(pitch.cumsum() / 1000).astype(np.float32), 24000) for pitch in pitches]


def test_the_starters_recipe_runs_on_tiny_parts_with_its_text_stage_made_elsewhere(cli, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(project, "load_synthesizer", lambda *_: Hummer())
    monkeypatch.setattr(splicing, "_WORST_SPELLING", 1)  # a random encoder spells nothing
    pairs = [Row("en", text=f"A cab {n}, Bob.", target_language="fr", target_text=f"Le {n}, Bob.") for n in range(40)]
    write_manifest([*pairs, Row("sw", text="Ndiyo.")], "text.jsonl")
    write_manifest([Row("en", text="a cab 7 bob")], "test.jsonl")
    parts, brief = trained.parent, "{steps: 3, batch: 24, validations: 1, validation_examples: 2, workers: 0}"
    changes = f"""data.train={parts}/data/train.jsonl data.test=./test.jsonl data.held_out=0.2 precision=fp32
        synthesis.synthesizer=piper:a synthesis.rows=6 tokenizer.encoder={parts}/encoder tokenizer.size=16
        tokenizer.layers=3 tokenizer.projection.width=16 decoder.backbone={parts}/backbone renderer.codec={parts}/codec
        renderer.levels=3 renderer.width=16 renderer.heads=2 renderer.blocks=1 evaluate=null""".split()
    changes += [f"{part}.training={brief}" for part in ("tokenizer.projection", "decoder", "renderer")]
    changes += ["renderer.training.optimizer=muon"]
    recipe = tiny.EXAMPLES.parent / "configs/starter.yaml"
    first = cli("train", recipe, *changes, "data.text=./text.jsonl", "output=./here", "--stage", "text")
    assert "text: 40 rows, and 1 left out for sharing text with scored rows" in first.errors
    for name in ("here", "text.jsonl"):
        (tmp_path / name).rename(tmp_path / f"moved-{name}")
    done = cli("train", recipe, *changes, "data.text=./moved-text.jsonl", "output=./moved-here")
    assert done.status == 0 and done.errors[0] == "text: already finished", done.errors
    run = tmp_path / "moved-here"
    assert {"ctc", "codec"} <= entries(run, "train", "tokenizer-*/projection")[0].keys()
    assert "decoder: [TTS French] from 6 rows" in done.errors
    # 10 real ones in 3 voices, 6 spoken, 39 spliced
    assert "decoder: [S2TT French English] from 75 rows" in done.errors
    spoken = TokenSet(next(run.glob("tokens-*/train-spoken")), Model(run / "model").config.fingerprints["tokenizer"])
    assert spoken[0].speaker != spoken[1].speaker  # Piper's, in two languages
    [muon] = run.glob("renderer-*/step-*/optimizer_1.bin")
    assert "momentum_buffer" in torch.load(muon)["state"][0]
    speechlm.load(run / "model").save("compact", compact=True)
    model = speechlm.load("compact")
    assert len(model.tags) == 15 and model.run("tts fr", "Le 7.").audio.seconds > 0


def test_a_synthesizer_that_cannot_be_fetched_stops_the_run_at_once(train, tokenized, monkeypatch):
    monkeypatch.setattr(project, "load_synthesizer", lambda *_: Mock(**{"speak.side_effect": ModelError("no voices")}))
    done = train("synthesis.rows=1", "data.text=data/train.jsonl")
    assert done.errors == ["error: no voices"] and not list(tokenized.glob("text-*"))


def test_text_alone_trains_a_translator_within_its_minutes(cli, trained, tmp_path):
    rows = read_manifest(trained.parent / "data/train.jsonl")
    write_manifest((replace(row, audio=None, start=None, end=None, target_audio=None) for row in rows), "text.tsv")
    changes = ["data.train=./text.tsv", "tokenizer=null", "renderer=null", "decoder.training.steps=null"]
    changes += ["decoder.training.minutes=0.002", "decoder.training.warmup=0"]
    assert cli("train", trained, "output=./run", *changes).status == 0
    assert cli("tags", "--model", "run/model").out == "[MT English French]\n[MT French English]\n"
    assert cli("run", "mt en fr", "A cab.", "--model", "run/model").status == 0


def test_a_loss_that_is_not_finite_never_reaches_a_checkpoint(train, tokenized, monkeypatch):
    forward = DecoderLearner.forward

    def failing(self, batch):
        output = forward(self, batch)
        broken = self.training and any(tokenized.glob("decoder-*/step-000000003"))
        return {**output, "objective": output["objective"] * (torch.nan if broken else 1)}

    monkeypatch.setattr(DecoderLearner, "forward", failing)
    done = train("decoder.training.checkpoint_minutes=0")
    assert done.status == 1 and "not finite after step 3" in done.errors[-1]
    [saved] = tokenized.glob("decoder-*/step-*/pytorch_model.bin")
    assert all(tensor.isfinite().all() for tensor in torch.load(saved).values())


def test_a_full_gpu_names_the_setting_to_lower(train, monkeypatch):
    monkeypatch.setattr(DecoderLearner, "forward", Mock(side_effect=torch.OutOfMemoryError))
    done = train()
    assert done.status == 1 and "lower the decoder's row_tokens" in done.errors[-1]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["data.test=data/train.jsonl"], "overlaps"),
        (["data.train=nowhere.jsonl"], "No such file"),
        (["decoder.input_levels=3"], "the tokenizer has 2"),
        (["decoder.backbone=./nowhere/at/all"], "is not a folder"),
        (["renderer.voice=config.yaml"], "renderer.voice: "),
        (["--stage", "evaluate"], "no evaluate stage"),
        (["seed=1", "--stage", "decoder"], "needs the tokens stage"),
    ],
)
def test_a_mistake_is_refused_before_any_work(train, tokenized, arguments, said):
    before = set(tokenized.glob("*-*"))
    done = train(*arguments)
    assert done.status and said in done.errors[-1]
    assert set(tokenized.glob("*-*")) == before


def test_a_model_that_training_did_not_make_is_never_replaced(train, tokenized, tiny_model):
    shutil.copytree(tiny_model, tokenized / "model")
    assert "would be replaced" in train().errors[-1]


def test_two_runs_cannot_share_an_output(train, tokenized):
    with FileLock(tokenized / ".lock"):
        assert "another run" in train().errors[-1]
