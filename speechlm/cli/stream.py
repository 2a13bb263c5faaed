"""`speechlm stream`."""

import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

import speechlm
from speechlm.cli import common, outputs
from speechlm.cli.run import as_source
from speechlm.errors import InputError, OptionError
from speechlm.tasks import Tag, parse_tag

if TYPE_CHECKING:
    from speechlm.inference.engine import Engine
    from speechlm.inference.live import Event, Stream

Show = Callable[["Event"], None]

POLICY_HELP = "alignatt, local-agreement, wait-k, retranslation, fixed, pause or wait-for-end; or as wait-k:k=5."


@common.with_decoding_options
def stream(
    tag: Annotated[str, typer.Argument(help='The task and its languages, such as "[S2TT French English]".')],
    source: Annotated[
        str | None,
        typer.Argument(help="A sound or video file; for MT, text or a .txt file; - is raw PCM, or text, on stdin."),
    ] = None,
    microphone: Annotated[bool, typer.Option("--microphone", help="Listen until Ctrl-C.")] = False,
    policy: Annotated[str | None, typer.Option(help=POLICY_HELP)] = None,
    latency: Annotated[str, typer.Option(help="The policy's preset: low, medium or high.")] = "medium",
    rate: Annotated[int, typer.Option(help="Of raw PCM (16-bit, little-endian, mono) and the microphone.")] = 16_000,
    realtime: Annotated[bool, typer.Option("--realtime", help="Read the file at the speed of speech.")] = False,
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="A file for the speech; - is raw PCM on stdout.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines on a terminal too.")] = False,
    voice: common.VoiceOption = None,
    model: common.ModelOption = None,
    *,
    options: dict[str, Any],
    device: common.DeviceOption = None,
    precision: common.PrecisionOption = common.PrecisionName.fast,
    quiet: common.QuietOption = False,
) -> None:
    """Transcribe or translate while the source is still arriving.

    \b
    speechlm stream "[S2TT French English]" talk.wav --policy local-agreement
    speechlm stream "[ASR English]" --microphone --latency low
    speechlm stream "[S2ST English French]" talk.mp3 -o talk.fr.wav
    arecord -t raw -f S16_LE -r 16000 | speechlm stream "[S2TT English French]" -
    """
    task = parse_tag(tag)
    if (source is None) != microphone:
        raise OptionError("give one source: a file, - for stdin, or --microphone")
    if (microphone or realtime) and not task.hears:
        raise OptionError(f"{task} takes text, so it has no --microphone and no --realtime")
    given = None if source is None else as_source(task, source)
    with common.showing_progress(quiet):
        loaded = speechlm.load(model, device=device, precision=precision.value)
        opened = loaded.stream(task, rate=rate, policy=policy, latency=latency, voice=voice, **options)
        _check_output(task, given, output, voice)
        if microphone or (isinstance(given, Path) and given.is_file()):  # a pipe's writer cannot wait for this
            opened.warm_up()
    text_out = sys.stderr if output == "-" else sys.stdout
    with (
        _reading(opened, given, realtime) as events,
        _sound_to(output, loaded.engine, timed=task.hears) as play,
        (_captions if text_out.isatty() and not as_json else _json_lines)(text_out) as show,
    ):
        for event in events:
            show(event)
            play(event)


def _check_output(tag: Tag, source: Any, output: str | None, voice: Path | None) -> None:
    if output and not tag.speaks:
        raise OptionError(f"-o is for speech, and {tag} makes none; its events go to stdout")
    if output == "-" and sys.stdout.isatty():
        raise OptionError("-o - writes raw sound; pipe it to a player")
    if output != "-" and tag.speaks:
        files = outputs.plan(tag, [source if isinstance(source, Path) else None], output, None, voice).files
        if files != [Path(output or "")]:
            raise OptionError(f"-o takes the name of a sound file, and {output} is a folder")


@contextmanager
def _reading(opened: "Stream", source: Any, realtime: bool) -> Iterator[Iterable["Event"]]:
    """Ctrl-C ends a live source, and what was said is still answered. A second one stops at once."""
    from speechlm.inference.live import sources

    piped = hasattr(source, "read")
    if not opened.tag.hears or not (piped or realtime or source is None):
        yield opened.read(sources.typed_chunks(source) if piped else source)
        return
    if piped or source is None:
        chunks = sources.pcm_chunks(source) if piped else sources.microphone(opened.rate)
    else:
        chunks = sources.file_chunks(source, opened.rate, 0.02)
    backlog = sources.Backlog(sources.paced(chunks, opened.rate) if realtime else chunks, opened.rate)
    before = signal.getsignal(signal.SIGINT)

    def stop(*_: Any) -> None:
        signal.signal(signal.SIGINT, before)
        backlog.stop()

    signal.signal(signal.SIGINT, stop)
    try:
        yield opened.read(backlog)
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _sound_to(output: str | None, engine: "Engine", *, timed: bool) -> Iterator[Show]:
    """A file has each chunk where it would have been heard, and keeps what was said if the source fails."""
    import numpy as np

    from speechlm.audio.writing import writing_sound

    if output is None or output == "-":
        yield _pipe_sound if output else lambda _: None
        return
    rate, position, failure = engine.sample_rate, 0, None

    def play(event: "Event") -> None:
        nonlocal position
        while (gap := min(round(event.time * rate) * timed - position, rate)) > 0 and (event.audio or event.final):
            write(np.zeros(gap, np.float32))
            position += gap
        if event.audio:
            write(event.audio.samples)
            position += len(event.audio.samples)

    with writing_sound(output, rate) as write:
        try:
            yield play
        except (InputError, KeyboardInterrupt) as error:
            if not position:
                raise
            failure = error
    if failure:
        raise failure


def _pipe_sound(event: "Event") -> None:
    if event.audio:
        sys.stdout.buffer.write(event.audio.pcm())
        sys.stdout.buffer.flush()


@contextmanager
def _json_lines(file: TextIO) -> Iterator[Show]:
    yield lambda event: print(outputs.json_line(event.to_dict()), end="", file=file, flush=True)


@contextmanager
def _captions(file: TextIO) -> Iterator[Show]:
    """Finished sentences scroll up. Below them stands the open one, with its tentative words dimmed."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    line = ""

    def show(event: "Event") -> None:
        nonlocal line
        line += event.committed
        if event.closes or len(line) > 3 * live.console.width:
            if line.strip():
                live.console.print(Text(line.strip()))
            line = ""
        for problem in event.warnings:
            live.console.print(Text(f"warning: {problem.message}", "yellow"))
        tentative = event.tentative if line else event.tentative.lstrip()
        live.update(Text.assemble(line.lstrip(), (tentative, "dim italic")), refresh=True)

    with Live(console=Console(file=file), auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:
        yield show
