"""The scores of one evaluation, with what is needed to trust and repeat them."""

from dataclasses import dataclass, field
from typing import Any

from speechlm.evaluation.hypotheses import Hypothesis

_DECIMALS = {"voice_similarity": 3, "real_time_factor": 3, "ap": 3, "ap_ca": 3}


def shown(name: str, value: float) -> str:
    return f"{value:.{_DECIMALS.get(name, 2)}f}"


@dataclass(frozen=True)
class Report:
    scores: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    signatures: dict[str, str]
    counts: dict[str, Any]
    settings: dict[str, Any]
    notes: list[str]  # rows and metrics that were left out, and references that a model made
    hypotheses: list[Hypothesis] = field(repr=False)

    @property
    def failures(self) -> list[Hypothesis]:
        return [hypothesis for hypothesis in self.hypotheses if hypothesis.error]

    def to_dict(self) -> dict[str, Any]:
        """Everything but the hypotheses, ready for JSON."""
        return {
            **self.scores,
            "intervals": {name: list(interval) for name, interval in self.intervals.items()},
            "signatures": self.signatures,
            "counts": self.counts,
            "settings": self.settings,
            "notes": self.notes,
        }

    def table(self) -> str:
        lines = [("metric", "score", "95% interval", "rows", "signature"), *map(self._line, self.scores)]
        name, score, interval, rows = (max(len(line[column]) for line in lines) for column in range(4))
        return "\n".join(
            f"{a:<{name}}  {b:>{score}}  {c:>{interval}}  {d:>{rows}}  {e}".rstrip() for a, b, c, d, e in lines
        )

    def _line(self, name: str) -> tuple[str, str, str, str, str]:
        score, *interval = (shown(name, value) for value in (self.scores[name], *self.intervals.get(name, ())))
        rows = str(self.counts["scored"].get(name, ""))
        return name, score, " to ".join(interval), rows, self.signatures.get(name, "")
