"""How to decode."""

import math
import secrets
from dataclasses import dataclass
from numbers import Integral, Real
from typing import cast

from speechlm.errors import OptionError

_MOST_BEAMS = 32
_MOST_TERM_CHARACTERS = 2000


@dataclass(frozen=True)
class Options:
    temperature: float = 0.0  # for text; 0 is greedy
    top_k: int = 20
    top_p: float = 1.0
    beams: int = 1
    nbest: int = 1  # alternatives to return; it raises `beams` to match
    speech_temperature: float = 0.4  # for units
    ctc_weight: float = 0.5  # of the speller's score beside the decoder's, in transcripts
    seed: int | None = None  # unset, it is 0, or random if text is sampled
    prefix: str = ""  # how the last text part must start
    direct: bool = False  # prompt with the tag itself, and not with a longer chain
    terms: list[str] | None = None  # a glossary: "source=target", or just "target"
    batch_size: int = 16

    def __post_init__(self) -> None:
        ranges = {
            "temperature": (0, 100),
            "speech_temperature": (0, 100),
            "ctc_weight": (0, 100),
            "top_p": (0, 1),
            "top_k": (1, math.inf),
            "beams": (1, _MOST_BEAMS),
            "nbest": (1, _MOST_BEAMS),
            "batch_size": (1, math.inf),
            "seed": (0, math.inf),
        }
        for name, (low, high) in ranges.items():
            value, whole = getattr(self, name), low == 1 or name == "seed"
            if value is None and name == "seed":
                continue
            if not (isinstance(value, Integral if whole else Real) and low <= cast(float, value) <= high):
                span = f"{low} or more" if high == math.inf else f"from {low} to {high}"
                raise OptionError(f"{name} must be a {'whole ' * whole}number, {span}, not {value!r}")
        if isinstance(self.terms, str | dict) or not all(term.rpartition("=")[2].strip() for term in self.terms or ()):
            raise OptionError("terms must be a list, each one source=target or just a target")
        if sum(map(len, self.terms or ())) > _MOST_TERM_CHARACTERS:
            raise OptionError(f"the terms may have {_MOST_TERM_CHARACTERS} characters in all")
        if self.temperature and max(self.beams, self.nbest) > 1:
            raise OptionError("beams and nbest search for the likeliest text, so they cannot go with a temperature")

    def drawn_seed(self) -> int:
        return int(secrets.randbits(31) if self.seed is None and self.temperature else self.seed or 0)
