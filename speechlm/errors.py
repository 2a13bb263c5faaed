"""Every error that speechlm raises on purpose. Each message is one line that names the cause."""

from collections.abc import Sequence
from typing import Any


class SpeechLMError(Exception):
    """The base of all of them."""


class TagError(SpeechLMError, ValueError):
    """A tag or language that is malformed, or that the model was not trained on."""


class OptionError(SpeechLMError, ValueError):
    """An option or setting that is out of range, or that contradicts another."""


class InputError(SpeechLMError, ValueError):
    """An input that cannot be used."""


class AudioError(InputError):
    """Sound that is missing, empty, cut short or not sound at all."""


class ModelError(SpeechLMError):
    """A model that cannot be found, downloaded or read."""


class OutputError(SpeechLMError):
    """A file or folder that cannot be written."""


class TrainingError(SpeechLMError):
    """A training run that cannot go on."""


class Interrupted(TrainingError):
    """A training run that was told to stop, and has saved a checkpoint."""


class BatchError(InputError):
    """Some of many inputs failed. `results` has a result or an error for each input, in order."""

    def __init__(self, message: str, results: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


def cause(error: BaseException) -> str:
    """A library's error as a phrase that fits at the end of one of our lines."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")
