"""`speechlm run`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import speechlm
from speechlm.cli import common, outputs
from speechlm.cli.outputs import TextFormat
from speechlm.errors import OptionError, SpeechLMError
from speechlm.inference.options import Options
from speechlm.tasks import Tag, parse_tag


@common.with_decoding_options
def run(
    tag: Annotated[str, typer.Argument(help='The task and its languages, such as "[S2ST English French]".')],
    inputs: Annotated[
        list[str], typer.Argument(help="Sound or video files; for MT and TTS, text or .txt files; - is stdin.")
    ],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A file, in the format of its extension, or a folder/.")
    ] = None,
    text_format: Annotated[TextFormat | None, typer.Option("--format", "-f", help="How text is written.")] = None,
    voice: Annotated[Path | None, typer.Option(help="A recording of the voice to speak in.")] = None,
    model: common.ModelOption = None,
    *,
    options: dict[str, Any],
    device: common.DeviceOption = None,
    precision: common.PrecisionOption = common.PrecisionName.fast,
    quiet: common.QuietOption = False,
) -> None:
    """Transcribe, translate or speak.

    \b
    speechlm run "[ASR English]" a.wav b.m4a
    speechlm run "[S2TT French English]" talk.mp4 --format srt
    speechlm run "[S2ST English French]" talk.mp3 -o talk.fr.wav
    speechlm run "[MT French English]" "Où est la gare ?"
    speechlm run "[TTS English]" "Hello." --voice me.wav -o hello.wav
    speechlm run "[VC]" talk.wav --voice me.wav -o mine.wav
    """
    task = parse_tag(tag)
    with common.showing_progress(quiet):
        loaded = speechlm.load(model, device=device, precision=precision.value)
        loaded.engine.chain(task, Options(**options))
        sources = [_source(task, given) for given in inputs]
        plan = outputs.plan(task, [s if isinstance(s, Path) else None for s in sources], output, text_format, voice)
        outcomes = loaded.run_each(task, sources, voice=voice, **options)
        if not _deliver(task, inputs, outcomes, plan):
            raise typer.Exit(1)


def _source(tag: Tag, given: str) -> Any:
    from speechlm.audio import FORMATS

    if given == "-":
        return sys.stdin.buffer
    path, exists = Path(given), os.path.isfile(given)  # noqa: PTH113 - Path.is_file raises on text too long for a name
    if tag.hears or (path.suffix.lower() == ".txt" and (exists or " " not in given)):
        return path
    if exists and path.suffix.lower().lstrip(".") in FORMATS:
        raise OptionError(f"{tag} takes text, and {given} is sound; S2TT and S2ST take speech, and --voice a voice")
    return os.fsencode(given)  # as bytes, so that an argument in another encoding is refused and not misread


def _deliver(tag: Tag, inputs: list[str], outcomes: Any, plan: outputs.Plan) -> bool:
    """Write each result as it comes. Returns whether all succeeded."""
    from speechlm.storage.files import write_file

    gathered, failures = [], 0
    for index, (name, outcome) in enumerate(zip(inputs, outcomes, strict=True)):
        try:
            if isinstance(outcome, SpeechLMError):
                raise outcome
            for problem in outcome.warnings:
                common.complain(
                    "warning", f"{name if len(name) < 60 or tag.hears else name[:57] + '...'}: {problem.message}"
                )
            text = outputs.formatted(outcome, tag, plan.format, name)
            if plan.files and tag.speaks:
                outcome.audio.save(plan.files[index])
            elif plan.files:
                write_file(plan.files[index], text.encode())
                continue
        except SpeechLMError as error:
            common.complain("error", error)
            failures += 1
            if len(inputs) == 1 or (plan.files and not tag.speaks):
                continue
            # A failed input keeps its line, so that the lines still match the inputs.
            text = outputs.json_line({"input": name, "error": str(error)}) if plan.format == "json" else "\n"
        if plan.shared:
            gathered.append(text)
        else:
            print(text, end="", flush=True)
    if plan.shared and failures < len(inputs):
        write_file(plan.shared, "".join(gathered).encode())
    return not failures
