"""Policies: how often to look at the source, where to cut it, and how much of each draft to commit."""

import math
from dataclasses import dataclass, fields, replace
from itertools import takewhile
from numbers import Integral, Real
from typing import Any, ClassVar

from speechlm.errors import OptionError

WORD_SECONDS = 0.35  # turns a setting in seconds into words of a text, and back
LATENCIES = ("low", "medium", "high")
_RANGES = {
    "chunk": (0.05, 10),
    "pause": (0.1, 5),
    "seconds": (0.5, 30),
    "hold": (0, 10),
    "bias": (0, 0.99),
    "k": (1, 100),
    "mask": (0, 100),
}


@dataclass(frozen=True)
class Draft:
    """The answer to the source so far, after what is already committed. Each word has the space before it."""

    words: list[str]
    previous: list[str]  # the draft before this one, from the same place on
    written: int  # words committed in the open sentence or window
    read: int  # and words of its source
    ages: list[float]  # if the policy attends: how many seconds ago the source of each word was said


@dataclass(frozen=True)
class Policy:
    """A subclass sets `name` and overrides `commit`. Whatever is left is committed when the window closes."""

    name: ClassVar[str]
    drafts: ClassVar[bool] = True  # whether it answers a window that is still open
    attends: ClassVar[bool] = False  # whether it needs `Draft.ages`

    chunk: float = 1.0  # seconds of speech between updates
    pause: float = 0.6  # a pause of this many seconds closes the window

    def __post_init__(self) -> None:
        for field in fields(self):
            value, whole = getattr(self, field.name), field.type is int
            if field.name not in _RANGES:
                continue
            low, high = _RANGES[field.name]
            if not (isinstance(value, Integral if whole else Real) and low <= float(value) <= high):
                raise OptionError(
                    f"{field.name} must be a {'whole ' * whole}number from {low} to {high}, not {value!r}"
                )

    def __str__(self) -> str:
        return f"{self.name}:{','.join(f'{name}={value}' for name, value in vars(self).items())}"

    def commit(self, draft: Draft) -> int:
        """How many of the draft's words to commit."""
        return 0

    def show(self, tentative: list[str]) -> list[str]:
        return tentative

    @property
    def longest(self) -> float:
        """A window is closed at this many seconds, even within a word."""
        return math.inf

    @property
    def pull(self) -> float:
        """`Piece.bias`, toward the last draft."""
        return 0.0


@dataclass(frozen=True)
class WaitK(Policy):
    """Stay `k` words behind the source."""

    name = "wait-k"
    k: int = 4

    def commit(self, draft: Draft) -> int:
        return draft.read - self.k + 1 - draft.written


@dataclass(frozen=True)
class LocalAgreement(Policy):
    """Commit what two drafts in a row start with."""

    name = "local-agreement"

    def commit(self, draft: Draft) -> int:
        pairs = zip(draft.words, draft.previous, strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


@dataclass(frozen=True)
class AlignAtt(Policy):
    """Commit up to the first word that draws on the last `hold` seconds of the source."""

    name, attends = "alignatt", True
    hold: float = 0.7

    def commit(self, draft: Draft) -> int:
        return len(list(takewhile(lambda age: age > self.hold, draft.ages)))


@dataclass(frozen=True)
class Retranslation(Policy):
    """Rewrite the open sentence at each update, leaning toward the last draft, and hide its last `mask` words."""

    name = "retranslation"
    mask: int = 2
    bias: float = 0.3

    def show(self, tentative: list[str]) -> list[str]:
        return tentative[: max(0, len(tentative) - self.mask)]

    @property
    def pull(self) -> float:
        return self.bias


@dataclass(frozen=True)
class Fixed(Policy):
    """Answer every `seconds` of the source by itself."""

    name, drafts = "fixed", False
    chunk: float = 0.2
    seconds: float = 3.0

    @property
    def longest(self) -> float:
        return self.seconds


@dataclass(frozen=True)
class Pause(Policy):
    """Answer each stretch between two pauses by itself."""

    name, drafts = "pause", False
    chunk: float = 0.2


@dataclass(frozen=True)
class WaitForEnd(Policy):
    """Keep the whole source, and answer it as `run` does."""

    name, drafts = "wait-for-end", False


_PRESETS: list[tuple[Policy, Policy, Policy]] = [
    (AlignAtt(0.6, hold=0.4), AlignAtt(1.0, hold=0.7), AlignAtt(1.5, hold=1.5)),
    (LocalAgreement(0.5), LocalAgreement(0.7), LocalAgreement(1.0)),
    (WaitK(0.6, k=2), WaitK(1.0, k=4), WaitK(1.5, k=7)),
    (Retranslation(0.6, mask=0), Retranslation(1.0, mask=2), Retranslation(1.5, mask=4)),
    (Fixed(seconds=2), Fixed(seconds=3), Fixed(seconds=5)),
    (Pause(pause=0.1), Pause(pause=0.25), Pause(pause=0.5)),
    (WaitForEnd(), WaitForEnd(), WaitForEnd()),
]
POLICIES = {presets[0].name: dict(zip(LATENCIES, presets, strict=True)) for presets in _PRESETS}
# Speaking adds more than a second, so its text is held back less. It also leaves no time for shorter chunks.
_FOR_SPEECH = {(AlignAtt.name, "low"): AlignAtt(1.0, hold=0.2), (AlignAtt.name, "medium"): AlignAtt(1.0, hold=0.4)}


def choose_policy(
    policy: str | Policy | None, latency: str = "medium", *, attends: bool = True, speaks: bool = False
) -> Policy:
    """A preset by its name, with any settings that follow it, as in `wait-k:k=5,chunk=0.5`."""
    if latency not in LATENCIES:
        raise OptionError(f"latency must be low, medium or high, not {latency!r}")
    if isinstance(policy, Policy):
        return policy
    if policy is None:
        policy = AlignAtt.name if attends else LocalAgreement.name
    name, _, given = str(policy).lower().replace(" ", "").partition(":")
    if name not in POLICIES:
        raise OptionError(f"there is no policy {name!r}; the policies are {', '.join(POLICIES)}")
    preset, changes = POLICIES[name][latency], dict[str, Any]()
    if speaks:
        preset = _FOR_SPEECH.get((name, latency), preset)
    kinds = {field.name: int if field.type is int else float for field in fields(preset)}
    for key, _, value in (setting.partition("=") for setting in given.split(",") if setting):
        if key not in kinds:
            raise OptionError(f"the policy {name} has no setting {key!r}; it has {', '.join(kinds)}")
        try:
            changes[key] = kinds[key](value)
        except ValueError:
            changes[key] = value  # the policy refuses it, with its range
    return replace(preset, **changes)
