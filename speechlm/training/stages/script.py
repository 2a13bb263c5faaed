"""The rows that a synthesizer is to speak: chosen and pronounced beforehand, and spoken where they are needed."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from speechlm.audio import Audio
from speechlm.data.corpus import Half
from speechlm.data.mixture import Mixture, Pool
from speechlm.data.perturb import as_said
from speechlm.data.token_sets import TokenSet
from speechlm.data.tokenizing import Shard, unmade
from speechlm.errors import InputError
from speechlm.inference.synthesizers import Synthesizer
from speechlm.progress import report
from speechlm.storage.files import read_text, write_file
from speechlm.training.project import Project
from speechlm.training.stages.features import SUFFIX

SPOKEN = "spoken"
_SHARD_ROWS = 512
_HELD_OUT = 100  # one row is spoken for validation for this many that are spoken for training


class Line(NamedTuple):
    """One language's half of a row. It has no phonemes if it is not to be spoken."""

    language: str | None
    text: str | None
    phonemes: str


def _path(project: Project, split: str) -> Path:
    return project.folders["text"] / f"script-{split}.json"


def write_script(project: Project, split: str, tokens: TokenSet) -> None:
    """Folders give rows by the square roots of their sizes, so a small one is spoken in several voices."""
    settings, synthesizer, seed = project.config.synthesis, project.synthesizer, project.config.seed
    assert settings and synthesizer
    language, names = tokens.labels("language")
    known = [name for name in names if synthesizer.knows(name)]
    sayable = tokens.has("text") & np.isin(language, list(map(names.index, known)))
    fitting = sayable.reshape(-1, 2).any(1) & (tokens.characters().reshape(-1, 2) <= settings.characters).all(1)
    groups = [np.flatnonzero(fitting & (tokens.origins()[::2] == folder)) for folder in np.unique(tokens.origins())]
    pools = [Pool(None, rows, len(rows) ** 0.5) for rows in groups if len(rows)]
    if not pools and split == "train":
        raise InputError(f"data.text has no text of up to {settings.characters} characters that the synthesizer speaks")
    draws = Mixture(pools, seed).draws(0, settings.rows if split == "train" else 1 + settings.rows // _HELD_OUT)
    lines = []
    for done, row in enumerate(np.random.default_rng(seed).permutation([draw.member for draw in draws])):
        report("Writing phonemes", done, len(draws))
        for side in (tokens[2 * row], tokens[2 * row + 1]):
            said = [as_said(side.text, side.language)] if side.text and side.language in known else []
            phonemes = synthesizer.phonemes(said, side.language or "")[0] if said else ""
            lines.append(Line(side.language, side.text, phonemes))
    write_file(_path(project, split), json.dumps(lines, ensure_ascii=False).encode())


def spoken_shards(
    project: Project, split: str, folder: Path, rank: int, processes: int, for_fitting: int | None = None
) -> Iterator[Shard]:
    """One voice says both halves of a row. For fitting a tokenizer: only that many rows, with their texts as said."""
    settings, synthesizer = project.config.synthesis, project.synthesizer
    if not (settings and synthesizer):
        return
    script = [Line(*line) for line in json.loads(read_text(_path(project, split)))]
    script, size = script if for_fitting is None else script[: 2 * for_fitting], 2 * _SHARD_ROWS
    suffix = ".arrow" if for_fitting is None else SUFFIX

    def speak(number: int, path: Path, start: int) -> Shard:
        lines = script[start : start + size]
        voices = [(start + index) // 2 % settings.voices for index in range(len(lines))]
        halves = _spoken(lines, voices, synthesizer, said=for_fitting is not None)
        if settings.synthesizer.lower().startswith("piper"):  # whose voices for two languages are different people
            halves = [half._replace(speaker=f"{half.language} {half.speaker}") for half in halves]
        return Shard(number, path, halves)

    # Each shard is spoken while the one before is in use, which keeps a GPU busy while the cores alter clips.
    with ThreadPoolExecutor(1) as pool:
        waiting: list[Future[Shard]] = []
        for number, path, start in unmade(range(0, len(script), size), folder, rank, processes, suffix):
            report("Speaking", start, len(script))
            waiting.append(pool.submit(speak, number, path, start))
            if len(waiting) > 1:
                yield waiting.pop(0).result()
        yield from (last.result() for last in waiting)


def _spoken(lines: Sequence[Line], voices: Sequence[int], synthesizer: Synthesizer, *, said: bool) -> list[Half]:
    sounds: dict[int, Audio] = {}
    for language in sorted({line.language or "" for line in lines if line.phonemes}):
        own = [index for index, line in enumerate(lines) if line.phonemes and line.language == language]
        made = synthesizer.speak_phonemes([lines[i].phonemes for i in own], language, [voices[i] for i in own])
        sounds.update(zip(own, made, strict=True))
    halves = []
    for index, (code, text, _) in enumerate(lines):
        text = as_said(text, code) if text and code and said else text
        read = sounds[index].resample if index in sounds else None
        halves.append(Half(code, text, f"voice {voices[index]}", read, f"the speech made for {text!r}"))
    return halves
