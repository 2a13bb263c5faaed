"""`speechlm evaluate`."""

import secrets
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import speechlm
from speechlm.cli import common, outputs
from speechlm.cli.stream import POLICY_HELP
from speechlm.errors import OptionError
from speechlm.tasks import Tag, parse_tag

if TYPE_CHECKING:
    from speechlm.data.manifest import Row
    from speechlm.evaluation import Comparison, Report


@common.with_decoding_options
def evaluate(
    tag: Annotated[str, typer.Argument(help='The task and its languages, such as "[S2ST English French]".')],
    manifest: Annotated[Path, typer.Argument(help="JSON Lines, CSV or TSV, with the inputs and references.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A folder for the results. Default: new, in runs/evaluate/.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON, not as a table.")] = False,
    protocol: Annotated[str | None, typer.Option(help="Score as covost2, cvss or fleurs does.")] = None,
    recognizer: Annotated[
        str, typer.Option(help="Whisper or a CTC model, to hear speech; or none.")
    ] = "openai/whisper-small",
    limit: Annotated[int | None, typer.Option(help="Only the first this many usable rows.")] = None,
    voice: common.VoiceOption = None,
    stream: Annotated[bool, typer.Option("--stream", help="Answer as a stream, and score its latency too.")] = False,
    policy: Annotated[list[str] | None, typer.Option(help=f"{POLICY_HELP} Repeat it to compare, or give all.")] = None,
    latency: Annotated[list[str] | None, typer.Option(help="low, medium or high; repeat it to compare.")] = None,
    model: common.ModelOption = None,
    *,
    options: dict[str, Any],
    device: common.DeviceOption = None,
    precision: common.PrecisionOption = common.PrecisionName.fast,
    quiet: common.QuietOption = False,
) -> None:
    """Score a model on a manifest.

    \b
    speechlm evaluate "[ASR English]" test.jsonl --json
    speechlm evaluate "[S2TT French English]" test.tsv --protocol covost2 --beams 5
    speechlm evaluate "[S2ST French English]" test.jsonl -o scores/
    speechlm evaluate "[S2TT French English]" test.jsonl --stream --policy all
    """
    from speechlm import evaluation
    from speechlm.data.manifest import read_manifest
    from speechlm.evaluation.comparison import stream_policies

    task = parse_tag(tag)
    if limit is not None and limit < 1:
        raise OptionError(f"limit must be 1 or more, not {limit}")
    if (policy or latency) and not stream:
        raise OptionError("--policy and --latency are for streams: add --stream")
    folder = output or Path("runs", "evaluate", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
    with common.showing_progress(quiet):
        loaded = speechlm.load(model, device=device, precision=precision.value)
        rows = _up_to(limit, task, read_manifest(manifest))
        policies = stream_policies(loaded, task, policy or [None], latency or ["medium"], **options) if stream else []
        judge = None if recognizer.lower() == "none" else recognizer
        settings = {"output": folder, "protocol": protocol, "recognizer": judge, "voice": voice, **options}
        result: Report | Comparison
        if len(policies) > 1:
            result = evaluation.compare(loaded, task, rows, policies, **settings)
            report = result.reports[str(policies[0])]
        else:
            result = report = evaluation.evaluate(loaded, task, rows, policy=next(iter(policies), None), **settings)
    _remark(report, result.notes, folder)
    print(outputs.json_line(result.to_dict()) if as_json else result.table() + "\n", end="")
    if len(report.failures) == len(report.hypotheses):
        raise typer.Exit(1)


def _up_to(limit: int | None, tag: Tag, rows: Iterable["Row"]) -> Iterator["Row"]:
    """Unusable rows pass too, so that they are counted."""
    from speechlm.evaluation import usable

    taken = 0
    for row in rows:
        yield row
        taken += usable(tag, row)
        if taken == limit:
            return


def _remark(report: "Report", notes: list[str], folder: Path) -> None:
    for failure in report.failures:
        common.complain("failed", f"{failure.where}: {failure.error}")
    for note in notes:
        common.complain("note", note)
    common.complain("saved", folder)
