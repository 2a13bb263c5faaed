"""Each feature through each interface, on short and long inputs, beside the peers."""

import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import httpx2
import numpy as np
import peers
from interfaces import RATE, SPEECHLM, Answer, Job, by_command, by_program, by_python, by_server, command, peak_bytes
from timing import timed

from speechlm.audio import read_audio
from speechlm.audio.writing import writing_sound
from speechlm.data.manifest import Row
from speechlm.evaluation.metrics import bleu, error_rate
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.recognizer import Recognizer
from speechlm.tasks import parse_tag
from speechlm.text.normalize import plain
from speechlm.text.spoken import spoken

# For each feature, the command and the tag. Those that are not `run` have no peer, and nor has VC.
FEATURES = {
    "asr": ("run", "[ASR English]"),
    "s2tt": ("run", "[S2TT English French]"),
    "s2st": ("run", "[S2ST English French]"),
    "mt": ("run", "[MT English French]"),
    "tts": ("run", "[TTS French]"),
    "vc": ("run", "[VC]"),
    "dub": ("dub", "[S2ST English French]"),
    "stream": ("stream", "[S2TT English French]"),
}
TASKS = ("asr", "s2tt", "s2st", "mt", "tts")
JUDGE = "openai/whisper-small"
IMPORTS = "import torch, transformers.models.whisper.modeling_whisper"


class Case(NamedTuple):
    job: Job
    size: str
    seconds: float  # of the rows' speech, for a text too
    references: list[str]


def short_case(feature: str, rows: Sequence[Row], folder: Path) -> Case:
    """A file for each row."""
    return _case(feature, [[row] for row in rows], folder / f"{feature}-short", f"{len(rows)} of")


def long_case(feature: str, rows: Sequence[Row], seconds: float, folder: Path) -> Case:
    """One file of the rows in turn, which start again if they run out."""
    chosen, total = [], 0.0
    for row in cycle(rows):
        chosen.append(row)
        if (total := total + row.read_audio(RATE).seconds + _pause(len(chosen))) >= seconds:
            return _case(feature, [chosen], folder / f"{feature}-long", "one of")
    raise ValueError("there are no rows")


def _pause(number: int) -> float:
    return 0.3 + 0.1 * (number % 6)


def _case(feature: str, groups: list[list[Row]], stem: Path, count: str) -> Case:
    verb, tag = FEATURES[feature]
    task, sources, seconds, words = parse_tag(tag), [], 0.0, 0
    for number, group in enumerate(groups):
        sources.append(path := Path(f"{stem}-{number}.{'flac' if task.hears else 'txt'}"))
        clips = [row.read_audio(RATE).samples for row in group]
        clips[:-1] = [np.pad(clip, (0, round(_pause(n) * RATE))) for n, clip in enumerate(clips[:-1], 1)]
        seconds += sum(map(len, clips)) / RATE
        if task.hears:
            with writing_sound(path, RATE) as write:
                write(np.concatenate(clips))
        else:
            path.write_text(
                text := "\n".join(row.text if task.translates else row.target_text for row in group), "utf-8"
            )
            words += len(text.split())
    french = task.translates or not task.hears
    references = [" ".join(row.target_text if french else row.text for row in group) for group in groups]
    size = f"{seconds / len(groups):,.0f} s" if task.hears else f"{words / len(groups):,.0f} words"
    return Case(Job(verb, tag, sources), f"{count} {size}", seconds, references)


def quality(case: Case, answers: Sequence[Answer]) -> str:
    task, texts = parse_tag(case.job.tag), [" ".join(answer.text.split()) for answer in answers]
    if task.translates and not task.speaks:
        return f"BLEU {bleu(list(zip(case.references, texts, strict=True))).score:.1f}"
    language = "en" if task.hears and not task.translates else "fr"
    if task.speaks:
        texts = [_heard(answer.wav, language) for answer in answers]
    pairs = [tuple(plain(spoken(text, language)) for text in pair) for pair in zip(case.references, texts, strict=True)]
    name, measure = ("BLEU", bleu) if task.translates else ("WER", error_rate)
    return f"{'ASR-' * task.speaks}{name} {measure(pairs).score:.1f}"


@cache
def _judge() -> Recognizer:
    return Recognizer(JUDGE)


@cache  # the interfaces often give the same sound
def _heard(wav: bytes, language: str) -> str:
    return _judge().transcribe([read_audio(wav, RATE)], language)[0]


def compared(
    cases: Sequence[tuple[Case, Case]],
    model: SpeechLM,
    http: httpx2.Client,
    options: Sequence[str],
    others: peers.Peers,
) -> Iterator[Sequence[str]]:
    """`cases` has the short and the long input of each feature. `options` make a command load `model`."""

    def by_peers(job: Job) -> list[Answer]:
        return [Answer(*others.answer(job.tag, source)) for source in job.sources]

    yield (
        "Feature",
        "Input",
        "Through",
        "Time",
        "Real-time factor",
        "Quality",
        "The peers' time",
        "Their quality",
        "Ratio",
    )
    for short, long in cases:
        verb, tag, sources = short.job
        has_peer = verb == "run" and not parse_tag(tag).converts_voice
        ways: dict[str, Callable[[Job], list[Answer]]] = {"Python": partial(by_python, model)}
        ways |= {} if verb == "dub" else {"server": partial(by_server, http)}
        for way in [*ways.values(), *[by_peers] * has_peer]:
            way(short.job._replace(sources=sources[-1:]))  # loads the weights
        ways["command"] = partial(by_command, options)
        for case in (short, long):
            loaded = timed(by_peers, case.job) if has_peer else None
            for name, way in ways.items():
                seconds, answers = timed(way, case.job)
                peer = loaded  # on a long input, the peers are spared their start
                if loaded and case is short and name == "command":
                    peer = timed(by_program, _peers_command(others, tag), case.job)
                ours = (f"{seconds:.1f} s", f"{seconds / case.seconds:.3f}", quality(case, answers))
                theirs = (f"{peer[0]:.1f} s", quality(case, peer[1]), f"{peer[0] / seconds:.2f}x") if peer else [""] * 3
                yield f"`{verb} {tag}`".replace("run ", ""), case.size, name, *ours, *theirs


def whole_commands(jobs: Sequence[Job], options: Sequence[str], others: peers.Peers) -> Iterator[Sequence[str]]:
    """The median of five runs, after one that finds the memory and warms the caches."""

    def cost(*line: object) -> tuple[str, str]:
        peak = peak_bytes(*line)
        return f"{statistics.median(timed(command, *line)[0] for _ in range(5)):.1f} s", f"{peak / 1e9:.2f} GB"

    yield "Command", "Time", "Peak memory", "The peers' time", "Their memory"
    yield f'`python -c "{IMPORTS}"`', *cost(sys.executable, "-c", IMPORTS), "", ""
    for _, tag, [source] in jobs:
        rest = (source, *["-o", f"{source.parent}/spoken/"] * parse_tag(tag).speaks)
        ours = cost(*SPEECHLM, "run", tag, "--quiet", *options, *rest)
        yield f"`speechlm run {tag}`", *ours, *cost(*_peers_command(others, tag), *rest)


def _peers_command(others: peers.Peers, tag: str) -> Sequence[object]:
    return sys.executable, peers.__file__, others.folder, tag
