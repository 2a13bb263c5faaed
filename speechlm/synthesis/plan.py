"""What to make, and with which teachers: every setting that decides the result."""

from dataclasses import dataclass, replace
from typing import Any

from speechlm.data.manifest import Row
from speechlm.errors import OptionError
from speechlm.inference.options import Options

FIELDS = ("text", "target_text", "audio", "target_audio")
_REPLACEABLE = ("text", "target_text", "target_audio")


@dataclass(frozen=True)
class Plan:
    """docs/synthesis.md explains each, under the name of its flag."""

    teacher: str = "cascade"
    synthesizer: str = "starter"
    voices: str | None = None
    fill: tuple[str, ...] = FIELDS
    replace: tuple[str, ...] = ()
    shortest: int = 1
    tokens: str | None = None
    augment: int = 0
    splice: str | None = None
    max_length_ratio: float | None = None
    max_speech_error: float | None = None
    max_translation_error: float | None = None
    keep_doubtful: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        for flag, given, known in (("fill", self.fill, FIELDS), ("replace", self.replace, _REPLACEABLE)):
            if unknown := [name for name in given if name not in known]:
                raise OptionError(f"--{flag} takes {', '.join(known)}; {unknown[0]!r} is not one of them")
        ranges = {
            "shortest": (1, 32),
            "augment": (0, 16),
            "max_length_ratio": (1, float("inf")),
            "max_speech_error": (0, 1),
            "max_translation_error": (0, 1),
        }
        for name, (low, high) in ranges.items():
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise OptionError(f"{flag_of(name)} must be from {low} to {high}, not {value}")
        if (self.augment or self.splice) and not self.tokens:
            raise OptionError(f"--{'splice' if self.splice else 'augment'} is for token sets; give --tokens")
        if self.splice and (self.voices or self.max_speech_error is not None or self.synthesizer != Plan.synthesizer):
            raise OptionError("--splice makes no sound, so it takes no --synthesizer, --voices or --max-speech-error")
        Options(seed=self.seed)

    def cleared(self, row: Row) -> Row:
        """Without the fields that are to be made again. A target's speech goes when its text does."""
        gone = {name for name in self.replace if name != "text" or row.audio}
        gone |= {"target_audio"} if "target_text" in gone else set()
        blanks: dict[str, Any] = dict.fromkeys(gone)
        return replace(row, **blanks, model_labelled=tuple(name for name in row.model_labelled if name not in gone))

    def missing(self, row: Row) -> set[str]:
        """The fields to make for a cleared row."""
        empty = {name for name in FIELDS if not getattr(row, name) and (row.target_language or "target" not in name)}
        wanted = empty & {*self.fill, *self.replace}
        return wanted | (empty & {"target_text"} if "target_audio" in wanted else set())


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
