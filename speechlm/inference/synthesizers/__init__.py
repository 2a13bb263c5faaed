"""Text-to-speech models from outside this package: Kokoro and Piper, each an optional extra."""

from speechlm.errors import OptionError
from speechlm.inference.synthesizers.contract import Synthesizer
from speechlm.runtime import Runtime

__all__ = ["Synthesizer", "load_synthesizer", "names_synthesizer"]


def names_synthesizer(name: str) -> bool:
    return name.partition(":")[0].lower() in ("kokoro", "piper")


def load_synthesizer(name: str, runtime: Runtime) -> Synthesizer:
    """`kokoro`, `kokoro:FOLDER_OF_VOICES` or `piper:VOICE`. Weights are read at first use."""
    from speechlm.inference.synthesizers.kokoro import Kokoro
    from speechlm.inference.synthesizers.piper import Piper

    kind, _, detail = name.partition(":")
    if not names_synthesizer(name):
        raise OptionError(f"{name!r} is not a synthesizer; give kokoro, kokoro:FOLDER or piper:VOICE")
    return Kokoro(detail or None, runtime) if kind.lower() == "kokoro" else Piper(detail)
