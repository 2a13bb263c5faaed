import shutil

import pytest
import tiny

from speechlm.storage.yaml_settings import read_settings
from speechlm.training.config import Config
from speechlm.training.pipeline import train


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The path of a tiny config whose every stage has run, in one process."""
    path = tiny.training_config(tmp_path_factory.mktemp("trained"))
    train(read_settings(Config, path))
    return path


@pytest.fixture
def tokenized(trained, tmp_path):
    """An output folder of its own, in which the stages before the decoder are finished."""
    for pattern in ("tokenizer-*", "tokens-*"):
        for folder in (trained.parent / "run").glob(pattern):
            shutil.copytree(folder, tmp_path / "run" / folder.name)
    return tmp_path / "run"
