"""A manifest row as one tag sees it: the input on one side, and the references."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from speechlm.audio import Audio
from speechlm.data.manifest import Row
from speechlm.errors import InputError
from speechlm.languages import language_name
from speechlm.tasks import Tag, parse_tag


@dataclass(frozen=True)
class Side:
    """What a row has in one of its languages."""

    language: str
    text: str | None
    read: Callable[[int], Audio] | None  # its recording, at a rate
    speaker: str | None
    prefix: str  # of its fields' names


@dataclass(frozen=True, eq=False)
class Case:
    row: Row
    source: Side
    target: Side | None

    @property
    def translation(self) -> str | None:
        return self.target.text if self.target else None

    def model_labelled(self, tag: Tag) -> list[str]:
        """Those of the fields in use that a model made."""
        used = [f"{side.prefix}text" for side in (self.source, self.target) if side and side.text]
        used += [f"{self.source.prefix}audio"] * bool(self.source.read and (tag.hears or tag.speaks))
        return [name for name in used if name in self.row.model_labelled]


def usable(tag: str | Tag, row: Row) -> bool:
    """Whether the row, read in either direction, has the tag's input and something to score the output by."""
    return _case(parse_tag(tag), row) is not None


def select(tag: Tag, rows: Iterable[Row]) -> tuple[list[Case], int]:
    """The cases, and the number of rows that gave none."""
    found = [_case(tag, row) for row in rows]
    cases = [case for case in found if case]
    if not found:
        raise InputError("there are no rows to evaluate")
    if not cases:
        raise InputError(f"none of the {len(found)} rows can serve {tag}, which needs {_needs(tag)}")
    return cases, len(found) - len(cases)


def _case(tag: Tag, row: Row) -> Case | None:
    first = Side(row.language, row.text, row.read_audio if row.audio else None, row.speaker, "")
    directions: list[tuple[Side, Side | None]] = [(first, None)]
    if row.target_language:
        # The target's speaker is unknown: translations are often spoken by someone else, or by a synthesizer.
        read = row.read_target_audio if row.target_audio else None
        second = Side(row.target_language, row.target_text, read, None, "target_")
        directions = [(first, second), (second, first)]
    cases = (Case(row, source, target if tag.target else None) for source, target in directions)
    return next((case for case in cases if _serves(tag, case)), None)


def _serves(tag: Tag, case: Case) -> bool:
    source, target = case.source, case.target
    if tag.source not in (None, source.language) or (target and target.language != tag.target):
        return False
    if not (source.read if tag.hears else source.text):
        return False
    references = {"transcript": source.text, "translation": case.translation, "speech": True}  # speech needs none
    return any(references[role] for role in tag.roles)


def _needs(tag: Tag) -> str:
    language = f"{language_name(tag.source)} " if tag.source else ""
    given = f"{language}{'audio' if tag.hears else 'text'}"
    if tag.speaks:
        return given
    references = [f"{language_name(tag.language_of(role) or '')} {role}" for role in tag.roles]
    return f"{given} with its {' or '.join(references)}"
