"""`speechlm synthesize`."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from speechlm.cli import common
from speechlm.errors import InputError, OptionError

if TYPE_CHECKING:
    from speechlm.synthesis.filling import Summary

Text = str | None
Limit = float | None
Count = int | None


def synthesize(
    sources: Annotated[list[Path], typer.Argument(help="A manifest, a text file, or two parallel text files.")],
    output: Annotated[Path, Option("--output", "-o", help="A new folder, or that of the run to resume.")],
    language: Annotated[Text, Option(help="For rows that do not say theirs.")] = None,
    target_language: Annotated[Text, Option(help="Likewise; rows with no translation get one.")] = None,
    teacher: Annotated[str, Option("--teacher", "--model", "-m", help="Transcribes and translates.")] = "cascade",
    synthesizer: Annotated[str, Option(help="kokoro, kokoro:FOLDER, piper:VOICE, or a model.")] = "starter",
    voices: Annotated[
        Text, Option(help="A folder or manifest of recordings, or a number. Default: the row's own, or else 1000.")
    ] = None,
    fill: Annotated[str, Option(help="The fields to make where missing.")] = "text,target_text,audio,target_audio",
    replace: Annotated[str, Option(help="Fields to make even where given, such as target_text.")] = "",
    shortest: Annotated[int, Option(help="Keep the shortest of this many translations.")] = 1,
    tokens: Annotated[Text, Option(metavar="MODEL", help="Write a token set for this model, and no sound.")] = None,
    augment: Annotated[int, Option(help="Noisier or faster copies of each clip in the token set.")] = 0,
    splice: Annotated[
        Text, Option(metavar="SPEECH", help="With --tokens: join units from the words of this manifest or token set.")
    ] = None,
    max_length_ratio: Annotated[Limit, Option(help="Of a pair's texts. Default: 2.5, for made texts only.")] = None,
    max_speech_error: Annotated[Limit, Option(help="Of made speech, transcribed again; try 0.2.")] = None,
    max_translation_error: Annotated[Limit, Option(help="Of a translation, translated back; try 0.6.")] = None,
    keep_doubtful: Annotated[bool, Option("--keep-doubtful", help="Keep rows that a teacher warns of.")] = False,
    seed: int = 0,
    shard: Annotated[str, Option(metavar="K/N", help="Do share K of N, counted from 0.")] = "0/1",
    shard_rows: Annotated[Count, Option(help="Rows saved at a time. Default: 32, or 1024 on a GPU.")] = None,
    batch_size: Annotated[Count, Option(help="For a model. Default: 16, or 64 on a GPU.")] = None,
    device: common.DeviceOption = None,
    precision: common.PrecisionOption = common.PrecisionName.fast,
    quiet: common.QuietOption = False,
) -> None:
    """Fill in the transcripts, translations and speech that a corpus lacks. Run it again to resume.

    \b
    speechlm synthesize pairs.tsv --language en --target-language fr --synthesizer kokoro -o spoken
    speechlm synthesize asr.jsonl --target-language fr -o translated
    speechlm synthesize pairs.jsonl --synthesizer kokoro --tokens starter -o spoken
    """
    from speechlm.languages import language_code
    from speechlm.runtime import Runtime
    from speechlm.synthesis import filling
    from speechlm.synthesis.inputs import Inputs
    from speechlm.synthesis.plan import Plan

    plan = Plan(
        teacher=teacher,
        synthesizer=synthesizer,
        voices=voices,
        fill=_names(fill),
        replace=_names(replace),
        shortest=shortest,
        tokens=tokens,
        augment=augment,
        splice=splice,
        max_length_ratio=max_length_ratio,
        max_speech_error=max_speech_error,
        max_translation_error=max_translation_error,
        keep_doubtful=keep_doubtful,
        seed=seed,
    )
    codes = [language_code(name) if name else None for name in (language, target_language)]
    if codes[0] and codes[0] == codes[1]:
        raise OptionError("--language and --target-language must differ")
    inputs, runtime = Inputs(tuple(sources), codes[0], codes[1]), Runtime(device, precision.value)
    with common.showing_progress(quiet):
        summary = filling.synthesize(
            inputs, output, plan, runtime, share=_share(shard), shard_rows=shard_rows, batch_size=batch_size
        )
    for line in inputs.notes.lines():
        common.complain("warning", line)
    _tell(summary, output, tokens=bool(tokens), quiet=quiet)


def _names(listed: str) -> tuple[str, ...]:
    return tuple(sorted(set(listed.lower().replace("-", "_").replace(",", " ").split())))


def _share(shard: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", shard)
    if not found or int(found[1]) >= int(found[2]):
        raise OptionError(f"--shard takes K/N with K from 0 to N - 1, such as 0/4, not {shard!r}")
    return int(found[1]), int(found[2])


def _tell(summary: "Summary", output: Path, *, tokens: bool, quiet: bool) -> None:
    from speechlm.synthesis.folder import DROPPED, MANIFEST, TOKENS

    if summary.dropped:
        reasons = ", ".join(f"{count} {reason}" for reason, count in summary.dropped.most_common())
        message = f"dropped {summary.dropped.total()} of {summary.rows} rows ({reasons}), as {output / DROPPED} lists"
        if not summary.kept:
            raise InputError(message)
        common.complain("warning", message)
    if quiet:
        return
    if summary.shards_left:
        print(f"This share is done. Shards left to other processes: {summary.shards_left}", file=sys.stderr)
    else:
        place = output / (TOKENS if tokens else MANIFEST)
        print(f"Wrote {summary.kept} {'row' if summary.kept == 1 else 'rows'} to {place}", file=sys.stderr)
