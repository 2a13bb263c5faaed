"""A row while it is being filled."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from speechlm.audio import Audio
from speechlm.data.manifest import Row
from speechlm.inference.results import Problem

Key = TypeVar("Key")


class Names(NamedTuple):
    """The columns of one language's half of a row."""

    language: str
    text: str
    audio: str


SOURCE, TARGET = Names("language", "text", "audio"), Names("target_language", "target_text", "target_audio")


@dataclass(eq=False)
class Draft:
    number: int  # its place in the input
    given: Row
    row: Row
    wanted: set[str]
    sounds: dict[str, Audio] = field(default_factory=dict)  # those made, by column
    doubts: list[Problem] = field(default_factory=list)
    dropped: tuple[str, str] | None = None  # the reason, and the particulars

    def __getitem__(self, column: str) -> Any:
        return getattr(self.row, column)

    def label(self, column: str, value: Any) -> None:
        marks = tuple(dict.fromkeys((*self.row.model_labelled, column)))
        self.row = replace(self.row, **{column: value}, model_labelled=marks)

    def drop(self, reason: str, detail: object) -> None:
        self.dropped = self.dropped or (reason, str(detail))

    def sound(self, half: Names, rate: int) -> Audio:
        if half.audio in self.sounds:
            return self.sounds[half.audio].resample(rate)
        return self.row.read_audio(rate) if half is SOURCE else self.row.read_target_audio(rate)


def alive(drafts: Iterable[Draft]) -> list[Draft]:
    return [draft for draft in drafts if not draft.dropped]


def grouped(drafts: Iterable[Draft], key: Callable[[Draft], Key | None]) -> Iterator[tuple[Key, list[Draft]]]:
    """The drafts that are still alive and have a key, by that key."""
    groups: dict[Key, list[Draft]] = defaultdict(list)
    for draft in alive(drafts):
        if (value := key(draft)) is not None:
            groups[value].append(draft)
    yield from groups.items()
