"""The one engine: a batch of short pieces and a tag give segments. Everything above sees only this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from speechlm.audio import Audio
from speechlm.inference.options import Options
from speechlm.inference.results import Segment
from speechlm.storage.files import PathLike
from speechlm.tasks import Tag


@dataclass(frozen=True)
class Limits:
    """The lengths that an engine knows."""

    segment_seconds: float
    longest_seconds: float
    characters: int


@dataclass(frozen=True)
class Piece:
    source: Audio | str  # 16 kHz speech, or one sentence
    prefix: str = ""
    voice: Audio | None = None  # None is the engine's own
    doubtful: bool = False  # the speech detector was not sure of it
    transcript: str | None = None  # of the speech, of any length, for a tag that translates; all of a batch or none
    partial: bool = False  # more of the source will follow, so the answer is a draft, and is not checked or retried
    attend: bool = False  # fill in `Segment.attended`; for a text source, with the place of a word, counted from 0
    draft: str = ""  # a guess at the last text part, its prefix included, which can only save time, unless it has
    bias: float = 0.0  # this share of the probability moved to its next token, for as long as the answer follows it


class Engine(Protocol):
    @property
    def tags(self) -> Sequence[Tag]: ...

    @property
    def voice_seconds(self) -> float:
        """The length of a voice prompt, or 0 if it takes none."""

    @property
    def sample_rate(self) -> int:
        """Of the speech that it makes."""

    def chain(self, tag: Tag, options: Options) -> Tag:
        """The tag that will answer `tag`, or a `TagError`. It loads no weights."""

    def limits(self, tag: Tag) -> Limits: ...

    def attends(self, tag: Tag, options: Options) -> bool:
        """Whether it can fill in `Segment.attended`."""

    def answer(self, tag: Tag, pieces: Sequence[Piece], options: Options) -> list[Segment]: ...

    def describe(self) -> dict[str, Any]:
        """Which weights answer, and on which `device`, ready for JSON. It loads no weights."""

    def save(self, folder: PathLike, *, compact: bool = False) -> None: ...
