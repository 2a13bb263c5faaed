from pathlib import Path

import pytest

from speechlm import OptionError
from speechlm.storage.yaml_settings import read_settings
from speechlm.training.config import Config

CONFIGS = Path(__file__).parents[2] / "configs"
CLEAN = "output: out\ndata:\n  train: a.jsonl\ndecoder:\n  tasks: {ASR S2TT: 2}\n  training:\n    learning_rate: 1e-4\n"


@pytest.fixture
def read(tmp_path):
    def call(text=CLEAN, *overrides):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        return read_settings(Config, tmp_path / "c.yaml", overrides)

    return call


@pytest.mark.parametrize(
    "path", sorted(set(CONFIGS.glob("*.yaml")) - set(CONFIGS.glob("cascade*"))), ids=lambda p: p.stem
)
def test_the_shipped_configs_are_valid(path):
    assert read_settings(Config, path).output.parent.name == "runs"


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "# A title\n---\n" + CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("learning_rate", "Learning-Rate").replace("data", "DATA").replace("ASR S2TT", "asr ast"),
        CLEAN + "precision: Auto\n",
        CLEAN.replace("a.jsonl", "a.jsonl\n  test:"),
        CLEAN.replace("learning_rate: 1e-4", "<<: [{learning_rate: 1e-4}, {learning_rate: 1}]"),
        CLEAN.replace("1e-4", '"0.0001"').replace("a.jsonl", "[a.jsonl]"),
    ],
)
def test_a_config_as_people_save_it_reads_as_the_clean_one(read, saved):
    assert read(saved) == read()


def test_paths_defaults_and_overrides(read, tmp_path):
    config = read(
        CLEAN, "decoder.training.batch=8", "data.plain_text.no=norsk.txt", "output=./here", "renderer.levels=4"
    )
    assert config.data.train == (tmp_path / "a.jsonl",) and config.output == Path("here").resolve()
    assert config.data.plain_text == {"no": tmp_path / "norsk.txt"}
    training = config.decoder.training
    assert (training.batch, training.learning_rate, training.steps, config.renderer.levels) == (8, 1e-4, 2000, 4)


def test_paths_inside_a_section_or_a_name(read, tmp_path):
    (tmp_path / "voices").mkdir()
    config = read(CLEAN, "data={train: ./b.jsonl}", "synthesis.synthesizer=kokoro:voices")
    assert config.data.train == (Path("b.jsonl").resolve(),)
    assert config.synthesis.synthesizer == f"kokoro:{tmp_path}/voices"


def test_a_local_dataset_is_found_beside_the_config(read, tmp_path):
    (tmp_path / "a.parquet").touch()
    config = read(CLEAN, "data.train=[{dataset: a.parquet, language: no}, {dataset: owner/name}]")
    assert [(s.dataset, s.language) for s in config.data.train] == [
        (f"{tmp_path}/a.parquet", "no"),
        ("owner/name", None),
    ]


def test_a_stated_limit_replaces_the_default_one(read):
    training = read(CLEAN, "decoder.training.tokens=2e9").decoder.training
    assert (training.steps, training.tokens) == (None, 2_000_000_000)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN.replace("learning_rate", "lerning_rate"), "decoder.training.lerning_rate; did you mean learning_rate"),
        (CLEAN.replace("output", "ouput"), "did you mean output"),
        (CLEAN.replace("a.jsonl", "{dataset: a, spilt: b}"), "did you mean split"),
        (CLEAN.replace("1e-4", "0,001"), "learning_rate: Input should be a valid number"),
        (CLEAN.replace("1e-4", "nan"), "learning_rate"),
        (CLEAN.replace("ASR S2TT", "ARS"), "did you mean ASR"),
        (CLEAN + "output: again\n", r"c.yaml:8: the key output is given twice"),
        (CLEAN.replace("  train:", "\ttrain:"), "c.yaml:3: not valid YAML"),
        (CLEAN + "  lora: {rank: 2}\n  scratch: true\n", "cannot go with scratch"),
        ("output: out\n", "data is missing"),
        ("", "key: value"),
    ],
)
def test_a_mistake_is_named(read, text, said):
    with pytest.raises(OptionError, match=said):
        read(text)
