"""What a run gives back."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from speechlm.audio import Audio

ProblemKind = Literal["loop", "length", "mismatch", "language", "number", "no-speech", "overrun"]


@dataclass(frozen=True)
class Problem:
    """A reason to doubt part of a result."""

    kind: ProblemKind
    message: str


@dataclass(frozen=True)
class Alternative:
    text: str
    score: float  # a log-probability


@dataclass(frozen=True)
class Word:
    """A word of a transcript, with its punctuation, and when it is said."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Segment:
    """One piece of the input and what became of it. Times are in the source if it is speech, else in the output."""

    text: str = ""  # the last text part
    transcript: str | None = None
    translation: str | None = None
    audio: Audio | None = None
    alternatives: tuple[Alternative, ...] = ()
    warnings: tuple[Problem, ...] = ()
    start: float | None = None
    end: float | None = None
    words: tuple[Word, ...] = ()  # of the transcript, if the engine can time them; an engine counts from the piece
    attended: tuple[float, ...] = ()  # for each word of `text`, the time in the piece that it draws on, if asked for

    def to_dict(self) -> dict[str, Any]:
        words = [vars(word) for word in self.words]
        return {"start": self.start, "end": self.end, **_shared_fields(self), "words": words}

    @classmethod
    def from_dict(cls, row: dict[str, Any]) -> "Segment":
        kinds = {"alternatives": Alternative, "warnings": Problem, "words": Word}
        lists: dict[str, Any] = {name: tuple(kind(**item) for item in row[name]) for name, kind in kinds.items()}
        return cls(**row | lists)

    def placed(self, start: float, end: float) -> "Segment":
        """An engine's segment, for the piece that lies from `start` to `end` of a recording."""

        def moved(time: float) -> float:
            return round(min(start + time, end), 3)

        words = tuple(Word(word.text, moved(word.start), moved(word.end)) for word in self.words)
        return replace(self, start=start, end=end, words=words)


@dataclass(frozen=True)
class Result:
    tag: str  # as asked for
    chain: str  # the trained tag that answered it
    text: str  # the translation if there is one, else the transcript or the text that was spoken
    transcript: str | None
    translation: str | None
    audio: Audio | None
    segments: tuple[Segment, ...]
    alternatives: tuple[Alternative, ...]
    warnings: tuple[Problem, ...]

    def to_dict(self) -> dict[str, Any]:
        """Everything but the sound, ready for JSON."""
        segments = [segment.to_dict() for segment in self.segments]
        return {"tag": self.tag, "chain": self.chain, **_shared_fields(self), "segments": segments}


def _shared_fields(item: Segment | Result) -> dict[str, Any]:
    return {
        "text": item.text,
        "transcript": item.transcript,
        "translation": item.translation,
        "alternatives": [vars(alternative) for alternative in item.alternatives],
        "warnings": [vars(problem) for problem in item.warnings],
    }


def best_combinations(segments: list[Segment], count: int) -> list[tuple[list[str], float]]:
    """The best text, then those that differ from it in the one segment where that costs least."""
    if count == 1 or not segments:
        return []
    texts = [segment.text for segment in segments]
    total = sum(segment.alternatives[0].score for segment in segments if segment.alternatives)
    others = [
        (other.score - segment.alternatives[0].score, index, other.text)
        for index, segment in enumerate(segments)
        for other in segment.alternatives[1:]
    ]
    if len(segments) > 1:
        others.sort(reverse=True)
    return [
        (texts, total),
        *(([*texts[:i], text, *texts[i + 1 :]], total + cost) for cost, i, text in others[: count - 1]),
    ]
