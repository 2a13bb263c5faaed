"""A long recording made of a manifest's clips, against the same clips one by one.

python benchmarks/recordings.py asr MANIFEST FOLDER     # WER, text in the pauses, and memory against a tenth of it
python benchmarks/recordings.py dub MANIFEST FOLDER     # ASR-BLEU and length; the rows need translations
"""

import argparse
import json
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from interfaces import SPEECHLM, command

import speechlm
from speechlm.audio import Audio, Tape, read_audio, read_blocks
from speechlm.audio.writing import writing_sound
from speechlm.data.manifest import Row, read_manifest
from speechlm.evaluation.metrics import bleu, error_rate
from speechlm.text.normalize import plain

RATE = 16_000
SHORTEST_PAUSE, LONGEST_PAUSE = 0.5, 40.0
NOISE = 1e-3  # in the pauses, since digital silence would be too easy

Span = tuple[float, float]


def pauses(count: int, total: float, random: np.random.Generator) -> np.ndarray:
    """Many short and some long, stretched until they add up to `total`, or all are as long as allowed."""
    draws, low, high = random.exponential(size=count) ** 2, 0.0, 1e9
    for _ in range(100):
        lengths = (draws * (scale := (low + high) / 2)).clip(SHORTEST_PAUSE, LONGEST_PAUSE)
        low, high = (scale, high) if lengths.sum() < total else (low, scale)
    return lengths


def build(rows: Sequence[Row], seconds: float, path: Path, seed: int) -> list[Span]:
    """Write the clips with a pause after each, and return where they lie."""
    random, clips = np.random.default_rng(seed), [row.read_audio(RATE) for row in rows]
    lengths = pauses(len(clips), seconds - sum(clip.seconds for clip in clips), random)
    spans, time = [], 0.0
    with writing_sound(path, RATE) as write:
        for clip, count in zip(clips, (lengths * RATE).round().astype(int), strict=True):
            write(np.concatenate([clip.samples, random.normal(0, NOISE, count).astype(np.float32)]))
            spans.append((time, time + clip.seconds))
            time += clip.seconds + count / RATE
    print(f"{path.name}: {time:.1f} s, {len(clips)} clips, pauses of {lengths.min():.1f} to {lengths.max():.1f} s")
    return spans


def speechlm_command(*arguments: object) -> tuple[str, str]:
    """What `speechlm` printed, and what it cost."""
    output, usage = command(*SPEECHLM, *arguments, "--quiet", *["--model", args.model] * bool(args.model))
    return output, f"peak memory {usage.ru_maxrss / 1024:.0f} MB, {usage.ru_utime + usage.ru_stime:.0f} s of CPU"


def asr(rows: list[Row]) -> None:
    tag = f"[ASR {rows[0].language}]"
    for name, part, seconds in (("tenth", rows[: len(rows) // 10], args.seconds / 10), ("whole", rows, args.seconds)):
        spans = build(part, seconds, path := args.folder / f"{name}.flac", args.seed)
        output, cost = speechlm_command("run", tag, path, "--format", "json")
        result = json.loads(output)
        wer = error_rate([(" ".join(plain(row.text) for row in part), plain(result["text"]))]).score
        words = [word for segment in result["segments"] for word in segment["words"] or [segment] if word["text"]]
        stray = sum(not any(word["end"] > start and word["start"] < end for start, end in spans) for word in words)
        print(f"{name}: WER {wer:.1f}, {stray} of {len(words)} words in the pauses, {cost}", flush=True)
    results = speechlm.load(args.model).run_each(tag, (row.read_audio(RATE) for row in rows))
    pairs = [(plain(row.text), plain(result.text)) for row, result in zip(rows, results, strict=True)]
    print(f"one by one: WER {error_rate(pairs).score:.1f}")


def dub(rows: list[Row]) -> None:
    tag = f"[S2ST {rows[0].language} {rows[0].target_language}]"
    spans = build(rows, args.seconds, source := args.folder / "source.flac", args.seed)
    output, cost = speechlm_command("dub", tag, source, "-o", dubbed := args.folder / "dub.flac")
    lengths = [sum(block.seconds for block in read_blocks(path, RATE)) for path in (dubbed, source)]
    print(f"dub: {lengths[0]:.3f} s for a source of {lengths[1]:.3f} s, {cost}", flush=True)
    starts = [0.0, *(start for start, _ in spans[1:]), lengths[0]]
    lines = [line.split("\t") for line in output.splitlines()]
    texts = [" ".join(text for _, end, text in lines if a < float(end) - 0.3 <= b) for a, b in pairwise(starts)]
    tape, sounds = Tape(dubbed, RATE), []
    for start, end in pairwise(starts):
        tape.forget(start)
        sounds.append(Audio(np.trim_zeros(tape.cut(start, end).samples).copy(), RATE))
    score("joined", rows, texts, sounds)

    model, paths = speechlm.load(args.model), [args.folder / "clips" / f"{index}.flac" for index in range(len(rows))]
    results = [model.dub(tag, row.read_audio(RATE), path) for row, path in zip(rows, paths, strict=True)]
    sounds = [read_audio(path, RATE) for path in paths]
    score("one by one", rows, [result.text for result in results], sounds)


def score(name: str, rows: list[Row], texts: list[str], sounds: list[Audio]) -> None:
    """Both BLEUs are in lower case with no punctuation."""
    from speechlm.inference.recognizer import Recognizer

    heard = Recognizer(args.recognizer).transcribe(sounds, rows[0].target_language)
    for metric, hypotheses in (("BLEU", texts), ("ASR-BLEU", heard)):
        measure = bleu([(plain(row.target_text), plain(text)) for row, text in zip(rows, hypotheses, strict=True)])
        low, high = measure.interval()
        print(f"{name}: {metric} {measure.score:.1f} ({low:.1f} to {high:.1f})", flush=True)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("task", choices=["asr", "dub"])
parser.add_argument("manifest", type=Path)
parser.add_argument("folder", type=Path, help="for the sound that is made; a dub resumes from what is there")
parser.add_argument("--seconds", type=float, default=3600)
parser.add_argument("--clips", type=int, help="use only this many")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--model")
parser.add_argument("--recognizer", default="openai/whisper-base")
args = parser.parse_args()
every = list(read_manifest(args.manifest))
order = np.random.default_rng(args.seed).permutation(len(every))[: args.clips]
(asr if args.task == "asr" else dub)([every[index] for index in order])
