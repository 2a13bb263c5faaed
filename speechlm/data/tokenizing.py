"""Rows to token sets: in shards, so that memory is flat, processes share the work, and a rerun does only the rest."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from speechlm.audio import Audio
from speechlm.data import augment
from speechlm.data.corpus import Half, halves
from speechlm.data.manifest import Row
from speechlm.data.token_sets import Grid, Header, Pair, Side, shard_path, write_shard
from speechlm.errors import AudioError
from speechlm.progress import report
from speechlm.renderer.codec import Codec
from speechlm.text.normalize import normalize
from speechlm.tokenizers.config import SAMPLE_RATE
from speechlm.tokenizers.tokenizer import SpeechTokenizer, at_model_level

_SHARD_CLIPS, _SHARD_ROWS = 64, 20_000
_SHARDS_OF_EACH_SIZE, _LARGEST_GROWTH = 64, 8  # later shards are larger, or a big corpus would make too many files
_SILENCES = 32


def own_shards(
    rows: Iterable[Row], folder: Path, rank: int, processes: int, suffix: str = ".arrow"
) -> Iterator[tuple[int, Path, list[Row]]]:
    """The shards that fall to this process and are not there yet. How rows are sharded depends on the rows alone."""
    for number, shard in enumerate(_shards(rows)):
        path = shard_path(folder, number).with_suffix(suffix)
        if number % processes == rank and not path.exists():
            yield number, path, shard


def _shards(rows: Iterable[Row]) -> Iterator[list[Row]]:
    shard: list[Row] = []
    clips = made = 0
    for row in rows:
        shard.append(row)
        clips += bool(row.audio) + bool(row.target_audio)
        if clips >= _SHARD_CLIPS * min(1 + made // _SHARDS_OF_EACH_SIZE, _LARGEST_GROWTH) or len(shard) >= _SHARD_ROWS:
            yield shard
            shard, clips, made = [], 0, made + 1
    if shard:
        yield shard


def read_clip(half: Half, row: Row, tokenizer: SpeechTokenizer, problems: list[str]) -> Audio | None:
    """None if the half has no clip, or if it cannot be used; then `problems` is told why."""
    try:
        audio = half.read(SAMPLE_RATE) if half.read else None
        if audio:
            tokenizer.check_length(len(audio.samples))
    except AudioError as error:
        problems.append(f"{row.where}: {error}")
        return None
    return audio


@dataclass(frozen=True)
class Tokenizing:
    tokenizer: SpeechTokenizer | None
    codec: Codec | None = None
    augmentation: augment.Augmentation | None = None
    seed: int = 0

    def write(self, rows: Iterable[Row], folder: Path, rank: int = 0, processes: int = 1, total: int = 0) -> None:
        done = 0
        for number, path, shard in own_shards(rows, folder, rank, processes):
            report("Tokenizing", done, total or None)
            problems: list[str] = []
            pairs: list[Pair] = []
            for start in range(0, len(shard), _SHARD_CLIPS):
                random = np.random.default_rng([self.seed, number, start])
                pairs += self._pairs(shard[start : start + _SHARD_CLIPS], problems, random)
            write_shard(path, pairs, self._header(), problems)
            done += len(shard) * processes

    def write_silences(self, folder: Path) -> None:
        random = np.random.default_rng(self.seed)
        clips = [augment.not_speech(SAMPLE_RATE, random) for _ in range(_SILENCES)]
        heard = self.tokenizer.tokenize(clips) if self.tokenizer else []
        write_shard(shard_path(folder, 0), [(Side(units=clip.units), Side()) for clip in heard], self._header())

    def _header(self) -> Header:
        if self.tokenizer is None:
            return Header(None)
        return Header(
            self.tokenizer.fingerprint(), self.tokenizer.config.levels, self.codec.levels if self.codec else 1
        )

    def _pairs(self, rows: Sequence[Row], problems: list[str], random: np.random.Generator) -> list[Pair]:
        owned = [(row, half) for row in rows for half in halves(row)]
        sides = [Side(h.language, normalize(h.text or "", h.language or "") or None, h.speaker) for _, h in owned]
        if tokenizer := self.tokenizer:
            read = {index: read_clip(half, row, tokenizer, problems) for index, (row, half) in enumerate(owned)}
            versions = {index: self._versions(clip, random) for index, clip in read.items() if clip}
            heard = iter(tokenizer.tokenize([samples for clips in versions.values() for samples in clips]))
            for index, clips in versions.items():
                units, *altered = (next(heard).units for _ in clips)
                codes = self._codes(owned[index][1], len(units) / tokenizer.config.unit_rate)
                sides[index] = replace(sides[index], units=units, altered=altered, codes=codes)
        return list(zip(sides[::2], sides[1::2], strict=True))

    def _versions(self, clip: Audio, random: np.random.Generator) -> list[np.ndarray]:
        assert self.tokenizer
        settings = self.augmentation or augment.Augmentation()
        copies = (augment.altered(clip, settings, random) for _ in range(settings.copies))
        return [clip.samples, *(copy for copy in copies if len(copy) <= self.tokenizer.most_samples)]

    def _codes(self, half: Half, seconds: float) -> Grid | None:
        """Of the clip padded to the length of its units."""
        if not (self.codec and half.read):
            return None
        samples = torch.tensor(half.read(self.codec.sample_rate).samples, device=self.codec.codebooks.device)
        samples = F.pad(samples, (0, round(seconds * self.codec.sample_rate) - len(samples)))
        return self.codec.encode(at_model_level(samples[None]))[0].cpu().numpy()
