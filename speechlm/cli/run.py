"""`speechlm run`."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import speechlm
from speechlm.cli import common, outputs
from speechlm.cli.outputs import TextFormat
from speechlm.errors import InputError, OptionError, OutputError
from speechlm.inference.options import Options
from speechlm.tasks import Tag, parse_tag

if TYPE_CHECKING:
    from speechlm.inference.answer import Answer
    from speechlm.inference.engine import Engine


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
    voice: common.VoiceOption = None,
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
        sources = [as_source(task, given) for given in inputs]
        plan = outputs.plan(task, [s if isinstance(s, Path) else None for s in sources], output, text_format, voice)
        answers = loaded.answers(task, sources, voice=voice, **options)
        if not _Delivery(task, inputs, plan, loaded.engine, options["nbest"]).deliver(answers):
            raise typer.Exit(1)


def as_source(tag: Tag, given: str) -> Any:
    from speechlm.audio import FORMATS
    from speechlm.audio.writing import VIDEO_FORMATS

    if given == "-":
        return sys.stdin.buffer
    path, exists = Path(given), os.path.isfile(given)  # noqa: PTH113 - Path.is_file raises on text too long for a name
    if tag.hears or (path.suffix.lower() == ".txt" and (exists or " " not in given)):
        return path
    if exists and path.suffix.lower().lstrip(".") in FORMATS | VIDEO_FORMATS:
        raise OptionError(f"{tag} takes text, and {given} is sound; S2TT and S2ST take speech, and --voice a voice")
    if exists and path.suffix:
        raise OptionError(f"{given} is a file, and only .txt files are read; to read it as plain text, give - < FILE")
    return os.fsencode(given)  # as bytes, so that an argument in another encoding is refused and not misread


@dataclass
class _Delivery:
    tag: Tag
    inputs: list[str]
    plan: outputs.Plan
    engine: "Engine"
    nbest: int
    printed: int = 0  # characters of the present input's text

    def deliver(self, answers: Iterator["Answer"]) -> bool:
        """Write each answer as it comes. Returns whether all succeeded."""
        from speechlm.storage.files import write_file

        plan, gathered, failures = self.plan, [], 0
        for index, (name, answer) in enumerate(zip(self.inputs, answers, strict=True)):
            self.printed = 0
            try:
                rest, problems = self._one(answer, name, plan.files[index] if plan.files else None)
            except (InputError, OutputError) as error:
                if not answer.skip():
                    raise
                rest, problems = self._failed(name, error), [("error", str(error))]
                failures += 1
            if plan.shared:
                gathered.append(rest)
            else:
                print(rest, end="", flush=True)
            for problem in problems:  # only now, since a terminal would show them within the unfinished line
                common.complain(*problem)
        if plan.shared and failures < len(self.inputs):
            write_file(plan.shared, "".join(gathered).encode())
        return not failures

    def _failed(self, name: str, error: Exception) -> str:
        """A failed input keeps its line, so that the lines still match the inputs."""
        if not self.printed and (len(self.inputs) == 1 or (self.plan.files and not self.tag.speaks)):
            return ""
        return outputs.json_line({"input": name, "error": str(error)}) if self.plan.format == "json" else "\n"

    def _one(self, answer: "Answer", name: str, file: Path | None) -> tuple[str, list[tuple[str, str]]]:
        """Returns the text that is still to be written, and the warnings."""
        from speechlm.audio.writing import writing_sound
        from speechlm.storage.files import write_file

        tag, form = self.tag, self.plan.format
        shown = not self.plan.shared and (tag.speaks or not file)
        segments = answer.segments
        with ExitStack() as stack:
            if file and tag.speaks and not answer.failed:
                segments = partial(segments, stack.enter_context(writing_sound(file, self.engine.sample_rate)))
            for text in outputs.beginning(segments(), tag, form, self.nbest):
                if shown:
                    print(text, end="", flush=True)
                    self.printed += len(text)
        result, label = answer.result(), name if len(name) < 60 or tag.hears else f"{name[:57]}..."
        warnings = [("warning", f"{label}: {problem.message}") for problem in result.warnings]
        text = outputs.formatted(result, tag, form, name)
        if file and not tag.speaks:
            write_file(file, text.encode())
            return "", warnings
        return text[self.printed :], warnings
