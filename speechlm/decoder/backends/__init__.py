"""Ways to run the decoder step, and the choice between them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from speechlm.decoder.backends.contract import Backend, Cache, Feed, Floats, Output
from speechlm.decoder.vocabulary import Vocabulary
from speechlm.runtime import Runtime

__all__ = ["Backend", "Cache", "Feed", "Floats", "Output", "choose_backend", "is_llama_like"]

_LLAMA_LIKE = ("llama", "mistral", "qwen2", "qwen3")


def is_llama_like(config: Any) -> bool:
    """Whether the tuned backends can take it: Llama's block, attention to every position, fixed rotary angles."""
    return (
        config.model_type in _LLAMA_LIKE
        and config.hidden_act == "silu"
        and not getattr(config, "sliding_window", None)
        and config.rope_parameters["rope_type"] not in ("dynamic", "longrope")
    )


def choose_backend(folder: Path, vocabulary: Vocabulary, load: Callable[[], Any], runtime: Runtime) -> Backend:
    """`load` gives the transformers model, which the quantized backend needs only the first time."""
    fast, cuda = runtime.precision == "fast", runtime.device.type == "cuda"
    if fast and not cuda and vocabulary.config.architecture in _LLAMA_LIKE:
        from speechlm.decoder.backends.quantized import QuantizedBackend

        if backend := QuantizedBackend.cached(folder, vocabulary, load):
            return backend
    network = load()
    if cuda:  # one row at a time on a CPU gains nothing from bf16
        network = cast_weights(network.to(runtime.device), runtime.dtype)
    if is_llama_like(network.config):
        from speechlm.decoder.backends.static import StaticBackend

        return StaticBackend(network, vocabulary.heads, graphs=fast and cuda)
    from speechlm.decoder.backends.plain import PlainBackend

    return PlainBackend(network, vocabulary.heads)


def cast_weights(network: Any, dtype: Any) -> Any:
    """Unlike `.to(dtype)`, this leaves buffers alone: rotary frequencies lose too much in bf16."""
    for parameter in network.parameters():
        parameter.data = parameter.data.to(dtype)
    return network
