"""One language model for speech recognition, translation and synthesis, in the speaker's own voice."""

import importlib
from typing import TYPE_CHECKING, Any

from speechlm.errors import (
    AudioError,
    BatchError,
    InputError,
    ModelError,
    OptionError,
    OutputError,
    SpeechLMError,
    TagError,
)
from speechlm.progress import Progress

if TYPE_CHECKING:
    from speechlm.audio import Audio
    from speechlm.inference.pipeline import SpeechLM
    from speechlm.inference.results import Result, Segment
    from speechlm.runtime import Precision
    from speechlm.storage.files import PathLike

__all__ = [
    "Audio",
    "AudioError",
    "BatchError",
    "InputError",
    "ModelError",
    "OptionError",
    "OutputError",
    "Progress",
    "Result",
    "Segment",
    "SpeechLM",
    "SpeechLMError",
    "TagError",
    "load",
]

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Audio": "audio",
    "SpeechLM": "inference.pipeline",
    "Result": "inference.results",
    "Segment": "inference.results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"speechlm.{_HOMES[name]}"), name)


def load(model: "PathLike | None" = None, *, device: str | None = None, precision: "Precision" = "fast") -> "SpeechLM":
    """Open a model folder, a model on the hub, the bundled starter, `"cascade"` or a cascade's YAML file.

    Each part loads when a task first needs it.
    `device` is `cpu`, `cuda` or `cuda:N`; by default CUDA is used when present. `precision="fp32"` turns off
    quantization and bf16.
    """
    from speechlm.inference.cascade.config import names_cascade, read_config
    from speechlm.inference.pipeline import SpeechLM
    from speechlm.inference.unified import UnifiedEngine
    from speechlm.model import Model
    from speechlm.runtime import Runtime

    runtime = Runtime(None if device is None else str(device), precision)
    if model is not None and names_cascade(model):
        from speechlm.inference.cascade.engine import CascadeEngine

        return SpeechLM(CascadeEngine(read_config(model), runtime))
    return SpeechLM(UnifiedEngine(Model(model, runtime)))
