"""`speechlm dub`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import speechlm
from speechlm.cli import common
from speechlm.tasks import parse_tag


@common.with_decoding_options
def dub(
    tag: Annotated[str, typer.Argument(help='The languages, as in "[S2ST English French]".')],
    source: Annotated[str, typer.Argument(help="A sound or video file; - is stdin.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A sound file, or a video with the same picture.")],
    original: Annotated[float, typer.Option(help="The level of the original under the dub, such as 0.2.")] = 0.0,
    max_pace: Annotated[float, typer.Option(help="How many times faster a line may be spoken to fit.")] = 1.3,
    save_script: Annotated[Path | None, typer.Option(help="Write the lines to this .json or .srt file.")] = None,
    script: Annotated[Path | None, typer.Option(help="Speak the lines of this edited .json or .srt file.")] = None,
    takes: Annotated[
        Path | None, typer.Option(help="The file that keeps the work done. Default: the output's name with .takes.")
    ] = None,
    voice: Annotated[Path | None, typer.Option(help="A recording of one voice to use for every speaker.")] = None,
    model: common.ModelOption = None,
    *,
    options: dict[str, Any],
    device: common.DeviceOption = None,
    precision: common.PrecisionOption = common.PrecisionName.fast,
    quiet: common.QuietOption = False,
) -> None:
    """Translate a recording or a video, keeping its timeline and its speakers' voices.

    Run the same command again to resume. With an edited script, only what changed is spoken again.

    \b
    speechlm dub "[S2ST English French]" talk.mp4 -o talk.fr.mp4 --original 0.2 --save-script talk.fr.srt
    speechlm dub "[S2ST English French]" talk.mp4 -o talk.fr.mp4 --original 0.2 --script talk.fr.srt
    """

    def show(line: "speechlm.Segment") -> None:
        if line.text:
            print(f"{line.start:.2f}\t{line.end:.2f}\t{' '.join(line.text.split())}", flush=True)

    task = parse_tag(tag)
    with common.showing_progress(quiet):
        result = speechlm.load(model, device=device, precision=precision.value).dub(
            task,
            sys.stdin.buffer if source == "-" else source,
            output,
            script=script,
            save_script=save_script,
            takes=takes,
            original=original,
            max_pace=max_pace,
            on_line=show,
            voice=voice,
            **options,
        )
    for problem in result.warnings:
        common.complain("warning", f"{source}: {problem.message}")
