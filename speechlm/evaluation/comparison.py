"""Streaming policies side by side: one evaluation for each, a table, and quality plotted against latency."""

import importlib.util
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from speechlm.data.manifest import Row
from speechlm.errors import OutputError
from speechlm.evaluation.evaluator import evaluate
from speechlm.evaluation.report import Report, shown
from speechlm.inference.live import POLICIES, Policy
from speechlm.inference.options import Options
from speechlm.inference.pipeline import SpeechLM
from speechlm.storage.files import write_file
from speechlm.tasks import Tag

_MARK, _SCORES, _PLOT = ".comparison", "comparison.json", "quality-latency.png"
_COLUMNS = (
    *("wer", "bleu", "chrf", "asr_bleu", "al", "laal", "laal_ca", "settled_laal", "end_offset_ca"),
    *("erasure", "ear_voice_span", "real_time_factor"),
)
_MARKERS = "osD^vP*"


@dataclass(frozen=True)
class Comparison:
    reports: dict[str, Report]  # by policy, with its settings
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"policies": {name: report.to_dict() for name, report in self.reports.items()}, "notes": self.notes}

    def table(self) -> str:
        scores = {policy: report.scores for policy, report in self.reports.items()}
        names = [name for name in _COLUMNS if any(name in row for row in scores.values())]
        lines = [["policy", *names]]
        lines += [[policy, *(shown(n, row[n]) if n in row else "" for n in names)] for policy, row in scores.items()]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join("  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]) for line in lines)

    def plot(self) -> bytes:
        """A PNG, with a line through the settings of each policy."""
        from matplotlib.figure import Figure

        first = next(iter(self.reports.values()))
        keys = {name for report in self.reports.values() for name in report.scores}
        quality = "bleu" if "bleu" in keys else "wer"
        lag, scale = ("laal_ca", 1000) if "laal_ca" in keys else ("laal", 1)
        points: dict[str, list[tuple[float, float]]] = {}
        for policy, report in self.reports.items():
            if {quality, lag} <= report.scores.keys():
                point = (report.scores[lag] / scale, report.scores[quality])
                points.setdefault(policy.partition(":")[0], []).append(point)
        figure = Figure(figsize=(7.5, 4.5), layout="constrained")
        axes = figure.subplots()
        for number, (name, line) in enumerate(points.items()):
            axes.plot(*zip(*sorted(line), strict=True), marker=_MARKERS[number % len(_MARKERS)], label=name)
        axes.set(
            title=f"{first.settings['tag']}, {first.counts['rows']} rows",
            xlabel="LAAL, with computation (seconds)" if scale > 1 else "LAAL (words)",
            ylabel=quality.upper(),
        )
        axes.set_xlim(left=min(0, axes.get_xlim()[0]))
        axes.grid(alpha=0.3)
        if points:
            figure.legend(loc="outside right upper", frameon=False)
        figure.savefig(picture := io.BytesIO(), format="png", dpi=150)
        return picture.getvalue()


def stream_policies(
    model: SpeechLM, tag: str | Tag, policies: Sequence[str | Policy | None], latencies: Sequence[str], **options: Any
) -> list[Policy]:
    """Each policy at each latency, once. None is the model's default, and `all` every one. A wrong one is refused."""
    decoding = {field.name: options[field.name] for field in fields(Options) if field.name in options}
    named = [name for policy in policies for name in (POLICIES if policy == "all" else [policy])]
    streams = (model.stream(tag, policy=name, latency=level, **decoding) for name in named for level in latencies)
    return list(dict.fromkeys(stream.policy for stream in streams))


def compare(
    model: SpeechLM,
    tag: str | Tag,
    rows: Iterable[Row],
    policies: Sequence[str | Policy | None] = ("all",),
    latencies: Sequence[str] = ("medium",),
    *,
    output: Path | None = None,
    **options: Any,
) -> Comparison:
    """Evaluate a stream under each policy, into a folder for each in `output`. The keywords are those of `evaluate`."""
    chosen, rows = stream_policies(model, tag, policies, latencies, **options), list(rows)
    output = None if output is None else Path(output)
    if output and not (output / _MARK).is_file():
        for path in (output / name for name in (_SCORES, _PLOT) if os.path.lexists(output / name)):
            raise OutputError(f"{path} exists and is not from an evaluation; choose another folder")
    reports = {}
    for policy in chosen:
        folder = output and output / re.sub(r"[^\w.-]+", "_", str(policy))
        reports[str(policy)] = evaluate(model, tag, rows, output=folder, policy=policy, **options)
    notes = list(dict.fromkeys(note for report in reports.values() for note in report.notes))
    draws = importlib.util.find_spec("matplotlib") is not None
    comparison = Comparison(reports, notes + ["the plot is left out: it needs pip install matplotlib"] * (not draws))
    if output:
        write_file(output / _MARK, b"")
        write_file(output / _SCORES, f"{json.dumps(comparison.to_dict(), indent=2)}\n".encode())
        if draws:
            write_file(output / _PLOT, comparison.plot())
    return comparison
