"""The one prompt builder: tag, source, separator; then one part a task, with separators between and an end last."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from speechlm.decoder.config import DecoderConfig
from speechlm.tasks import Tag

Kind = Literal["text", "units"]
# One position of a sequence: a token id, or the ids of several RVQ levels, whose embeddings are summed.
Token = int | tuple[int, ...]
Ids = NDArray[np.int64]

STOPS = 2  # every head starts with the separator and the end


class Vocabulary:
    def __init__(self, config: DecoderConfig, text: Tokenizer) -> None:
        self.config, self.text = config, text
        text.no_padding()
        text.no_truncation()
        text.encode_special_tokens = True  # a special token's name in the user's text is spelt out as text

    @cached_property
    def heads(self) -> dict[Kind, Ids]:
        """The tokens that may be written in a part of each kind, in the order of its logits."""
        config = self.config
        stops = [config.separator, config.end]
        special = [index for index, token in self.text.get_added_tokens_decoder().items() if token.special]
        text = np.setdiff1d(np.arange(self.text.get_vocab_size()), [*special, *stops], assume_unique=True)
        units = config.first_unit + np.arange(config.units)
        return {"text": np.concatenate([stops, text]), "units": np.concatenate([stops, units])}

    def encode(self, text: str) -> list[int]:
        return self.text.encode(text, add_special_tokens=False).ids if text else []

    def part(self, content: str | Ids) -> list[int]:
        """Text, or first-level units, as the decoder writes them."""
        if isinstance(content, str):
            return self.encode(f" {content}" if content else "")
        return (content + self.config.first_unit).tolist()

    def prompt(self, tag: Tag, source: str | Ids, terms: Sequence[str] = ()) -> list[Token]:
        """`source` is text, or units of shape (time, levels). Glossary `terms` come before it, closed by the end."""
        config = self.config
        body: Sequence[Token]
        if isinstance(source, str) or config.input_levels == 1:
            body = self.part(source if isinstance(source, str) else source[:, 0])
        else:
            offsets = config.first_unit + config.units * np.arange(config.input_levels)
            body = list(map(tuple, (source[:, : config.input_levels] + offsets).tolist()))
        glossary = [*self.part("; ".join(terms)), config.end] if terms else []
        return [*config.start, *self.encode(str(tag)), *glossary, *body, config.separator]

    def to_text(self, tokens: Sequence[int]) -> str:
        return " ".join(self.text.decode(list(tokens)).split())

    def to_units(self, tokens: Sequence[int]) -> Ids:
        return np.array(tokens, np.int64) - self.config.first_unit
