import pytest
import toy_speech


@pytest.fixture
def toy(monkeypatch):
    toy_speech.hear_levels(monkeypatch)
    return toy_speech.model
