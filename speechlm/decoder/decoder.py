"""The decoder and its folder."""

from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from speechlm.decoder.backends import Backend, choose_backend
from speechlm.decoder.config import DecoderConfig
from speechlm.decoder.network import load_network, save_network
from speechlm.decoder.vocabulary import Vocabulary
from speechlm.errors import ModelError, cause
from speechlm.runtime import Runtime

_TEXT_TOKENIZER = "text-tokenizer.json"


class Decoder:
    def __init__(self, vocabulary: Vocabulary, folder: Path, runtime: Runtime) -> None:
        self.vocabulary, self.config, self.folder, self.runtime = vocabulary, vocabulary.config, folder, runtime

    @classmethod
    def load(cls, folder: Path, runtime: Runtime) -> "Decoder":
        config = DecoderConfig.read(folder / "config.json")
        try:
            text = Tokenizer.from_file(str(folder / _TEXT_TOKENIZER))
        except Exception as error:  # tokenizers raises nothing narrower
            raise ModelError(f"cannot read {folder / _TEXT_TOKENIZER}: {cause(error)}") from error
        return cls(Vocabulary(config, text), folder, runtime)

    def save(self, folder: Path, *, compact: bool) -> None:
        save_decoder(self.network(), self.vocabulary, folder, compact=compact)

    def network(self) -> Any:
        """A fresh copy of the transformers model, in fp32 on the CPU."""
        return load_network(self.folder, self.config)

    @cached_property
    def backend(self) -> Backend:
        return choose_backend(self.folder, self.vocabulary, self.network, self.runtime)


def save_decoder(network: Any, vocabulary: Vocabulary, folder: Path, *, compact: bool) -> None:
    folder.mkdir()
    vocabulary.config.write(folder / "config.json")
    vocabulary.text.save(str(folder / _TEXT_TOKENIZER), pretty=False)
    save_network(network, folder, vocabulary.config, compact=compact)
