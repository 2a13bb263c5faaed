"""What a stream gives back."""

from dataclasses import dataclass
from typing import Any

from speechlm.audio import Audio
from speechlm.inference.results import Problem


@dataclass(frozen=True)
class Event:
    committed: str = ""  # new text, with the space before it; it never changes
    tentative: str = ""  # what may follow; it takes the place of the last event's
    transcript: str | None = None  # the source of the open sentence or window, so far
    audio: Audio | None = None  # to be played after that of earlier events
    spoken: str = ""  # what `audio` says
    time: float = 0.0  # how much of the source had been read: seconds, or words of a text
    closes: bool = False  # its sentence or window is complete
    final: bool = False
    warnings: tuple[Problem, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Everything but the sound, ready for JSON."""
        return {
            "time": round(self.time, 3),
            "committed": self.committed,
            "tentative": self.tentative,
            "transcript": self.transcript,
            "spoken": self.spoken,
            "audio_seconds": round(self.audio.seconds, 3) if self.audio else 0.0,
            "closes": self.closes,
            "final": self.final,
            "warnings": [vars(problem) for problem in self.warnings],
        }
