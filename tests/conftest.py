import os
import sys
from types import SimpleNamespace

import pytest
import tiny
from hypothesis import settings

import speechlm
from speechlm.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["SPEECHLM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def starter():
    return speechlm.load()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    tags = ("[ASR English]", "[TTS English]", "[MT English French]", "[S2ST English French]")
    return tiny.model(tmp_path_factory.mktemp("tiny") / "model", tags)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """The command line, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["speechlm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, errors = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, errors=errors.splitlines())

    return call
