"""A pretrained transformers model inside a part's folder: whole in `pretrained/`, or named and differenced."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from logging import getLogger
from pathlib import Path
from typing import Any

import torch

from speechlm.errors import ModelError, SpeechLMError, cause
from speechlm.kernels import ready
from speechlm.progress import report
from speechlm.runtime import Runtime
from speechlm.storage.hub import SMALL_FILES, Source
from speechlm.storage.weights import apply_difference, difference, read_state, write_state

WHOLE, DIFFERENCE = "pretrained", "difference.safetensors"

Loader = Callable[[Path], Any]  # a transformers folder to its model


@contextmanager
def quietly() -> Iterator[None]:
    """Keep transformers from printing and from drawing on the caller's random state."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    deepspeed = getLogger("DeepSpeed")  # if it is installed, saving a model imports it, and it greets on stdout
    muted, deepspeed.disabled = deepspeed.disabled, True
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        deepspeed.disabled = muted
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except SpeechLMError:
        raise
    except Exception as error:  # transformers, safetensors and tokenizers share no base class for a damaged file
        raise ModelError(f"cannot load {folder}: {cause(error)}") from error


@contextmanager
def loading(folder: Path) -> Iterator[None]:
    with reading(folder), quietly():
        yield


def model_type(folder: Path) -> str:
    with reading(folder):
        return json.loads((folder / "config.json").read_bytes())["model_type"]


def from_pretrained(model_class: Any, folder: Path, **options: Any) -> Any:
    """In fp32, from safetensors only, with no remote code and no weight left at a random value."""
    with loading(folder):
        model, found = model_class.from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    # The embedding that pretraining masks with is often left out, and is never used here.
    if missing := sorted(key for key in found["missing_keys"] if "masked_spec_embed" not in key):
        raise ModelError(f"{folder} lacks weights of {type(model).__name__}, such as {missing[0]}")
    return model.eval()


def read_part(kind: Any, source: Source) -> Any:
    """A config, a tokenizer or a feature extractor, with no weights fetched."""
    folder = source.folder(SMALL_FILES)
    with loading(folder):
        return kind.from_pretrained(folder, **{"trust_remote_code": False} if "Auto" in kind.__name__ else {})


def load_ready(model_class: Any, source: Source, runtime: Runtime, **options: Any) -> Any:
    """An unchanged model, for inference, on its device and in its number format."""
    model = load_pretrained(None, source, partial(from_pretrained, model_class, **options))
    return ready(model, runtime)


def load_pretrained(
    part: Path | None, source: Source | None, load: Loader, extend: Callable[[Any], None] | None = None
) -> Any:
    """The model of a part's folder, or the hub's if there is none. `extend` adds rows to the hub's model."""
    if part and (part / WHOLE).is_dir():
        report(f"Loading the {part.name}")
        return load(part / WHOLE)
    if source is None:
        raise ModelError(f"{part} has no weights")
    folder = source.folder()
    report(f"Loading {source.name}")
    model = load(folder)
    if extend:
        with quietly():
            extend(model)
    if part and (part / DIFFERENCE).exists():
        apply_difference(model, read_state(part / DIFFERENCE))
    return model


def save_pretrained(model: Any, part: Path, source: Source | None, load: Loader, *, compact: bool) -> None:
    if not (compact and source):
        with quietly():
            model.save_pretrained(part / WHOLE)  # under the hub's weight names, which every release loads
        for path in (part / WHOLE).glob("*.safetensors"):
            shutil.copymode(part / WHOLE / "config.json", path)
    elif changes := difference(model, load(source.folder())):
        write_state(changes, part / DIFFERENCE)
