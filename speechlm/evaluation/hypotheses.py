"""What is kept of each row: everything but the sound."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Hypothesis:
    """A part that the chain does not write is None. One that failed is empty."""

    number: int  # among the rows that were used, from 1
    id: str | None
    where: str
    chain: str
    language: str  # of the input
    output_language: str
    source_text: str | None  # the input of MT and TTS, else the reference transcript
    reference_translation: str | None
    model_labelled: list[str]
    transcript: str | None = None
    translation: str | None = None
    recognized: str | None = None  # what the independent recognizer heard in the output
    voice_similarity: float | None = None
    mos: float | None = None
    voice_from: str | None = None  # the row whose recording was the voice prompt
    audio: str | None = None  # paths inside the output folder
    source_audio: str | None = None
    alternatives: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[dict[str, str]] = field(default_factory=list)
    lags: dict[str, float] = field(default_factory=dict)  # of a stream, by metric
    commits: list[tuple[float, float, str]] = field(default_factory=list)  # the source read, the clock, and the text
    error: str | None = None
