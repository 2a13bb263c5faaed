"""Rows to token sets: in shards, so that memory is flat, processes share the work, and a rerun does only the rest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from speechlm.audio import Audio, Samples
from speechlm.data import augment
from speechlm.data.corpus import Half, halves
from speechlm.data.manifest import Row
from speechlm.data.token_sets import Grid, Header, Side, shard_path, write_shard
from speechlm.errors import AudioError
from speechlm.progress import report
from speechlm.renderer.codec import Codec
from speechlm.text.normalize import normalize
from speechlm.tokenizers.config import SAMPLE_RATE
from speechlm.tokenizers.tokenizer import SpeechTokenizer, equal_batches

Item = TypeVar("Item")

_SHARD_CLIPS, _SHARD_ROWS = 64, 20_000
_SHARDS_OF_EACH_SIZE, _LARGEST_GROWTH = 64, 8  # later shards are larger, or a big corpus would make too many files
_SILENCES = 32


class Shard(NamedTuple):
    number: int
    path: Path
    halves: list[Half]  # two for each row


class Sounds(NamedTuple):
    versions: list[Samples]  # the clip at 16 kHz, then its altered copies
    for_codec: Samples | None


def unmade(
    groups: Iterable[Item], folder: Path, rank: int, processes: int, suffix: str
) -> Iterator[tuple[int, Path, Item]]:
    """The shards that fall to this process and are not there yet."""
    for number, group in enumerate(groups):
        path = shard_path(folder, number).with_suffix(suffix)
        if number % processes == rank and not path.exists():
            yield number, path, group


def own_shards(rows: Iterable[Row], folder: Path, rank: int, processes: int, suffix: str = ".arrow") -> Iterator[Shard]:
    """How rows are sharded depends on the rows alone."""
    for number, path, shard in unmade(_shards(rows), folder, rank, processes, suffix):
        yield Shard(number, path, [half for row in shard for half in halves(row)])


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


def _in_other_voices(given: Sequence[Half], factors: Sequence[float]) -> list[Half]:
    """The halves, and then the rows that have sound again for each factor."""

    def read(original: Callable[[int], Audio], factor: float, rate: int) -> Audio:
        return augment.shifted(original(rate), factor)

    def other(half: Half, factor: float) -> Half:
        speaker = half.speaker and f"{half.speaker} x{factor}"
        return half._replace(speaker=speaker, read=half.read and partial(read, half.read, factor))

    given = [half._replace(read=cache(half.read)) if half.read and factors else half for half in given]
    heard = [half for index, half in enumerate(given) if half.read or given[index ^ 1].read]
    return [*given, *(other(half, factor) for factor in factors for half in heard)]


@dataclass(frozen=True)
class Tokenizing:
    tokenizer: SpeechTokenizer | None
    codec: Codec | None = None
    augmentation: augment.Augmentation | None = None
    seed: int = 0

    def write(self, rows: Iterable[Row], folder: Path, rank: int = 0, processes: int = 1, total: int = 0) -> None:
        done = 0
        for shard in own_shards(rows, folder, rank, processes):
            report("Tokenizing", done, total or None)
            self.write_shard(shard)
            done += len(shard.halves) // 2 * processes

    def write_shard(self, shard: Shard) -> None:
        problems: list[str] = []
        sides = [side for given, sounds in self.read(shard, problems) for side in self._sides(given, sounds)]
        write_shard(shard.path, list(zip(sides[::2], sides[1::2], strict=True)), self._header(), problems)

    def write_silences(self, folder: Path) -> None:
        random = np.random.default_rng(self.seed)
        clips = [augment.not_speech(SAMPLE_RATE, random) for _ in range(_SILENCES)]
        heard = self.tokenizer.tokenize(clips) if self.tokenizer else []
        write_shard(shard_path(folder, 0), [(Side(units=clip.units), Side()) for clip in heard], self._header())

    def read(self, shard: Shard, problems: list[str]) -> Iterator[tuple[list[Half], dict[int, Sounds]]]:
        """Runs of halves, with the sounds of those that have any. `problems` is told of clips that cannot be used."""
        settings, tokenizer = self.augmentation or augment.Augmentation(), self.tokenizer
        if not (tokenizer and any(half.read for half in shard.halves)):
            yield shard.halves, {}
            return
        most = tokenizer.most_samples  # which loads the encoder, before the threads all try to

        def hear(start: int, index: int, half: Half) -> list[Samples] | str:
            try:
                if not half.read:
                    return []
                tokenizer.check_length(len((clip := half.read(SAMPLE_RATE)).samples))
            except AudioError as error:
                return f"{half.where}: {error}"
            random = np.random.default_rng([self.seed, shard.number, start, index])
            copies = (augment.altered(clip, settings, random) for _ in range(settings.copies))
            return [clip.samples, *(copy for copy in copies if len(copy) <= most)]

        def for_codec(half: Half) -> Samples | None:
            return half.read(self.codec.sample_rate).samples if self.codec and half.read else None

        # Only clips of one length share a batch, so a GPU needs many to choose from, and many cores to feed it.
        size = 2 * _SHARD_CLIPS * (_LARGEST_GROWTH if tokenizer.runtime.device.type == "cuda" else 1)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for start in range(0, len(shard.halves), size):
                given = _in_other_voices(shard.halves[start : start + size], settings.voices)
                heard = list(pool.map(partial(hear, start), range(len(given)), given))
                problems += [outcome for outcome in heard if isinstance(outcome, str)]
                usable = {index: found for index, found in enumerate(heard) if found and not isinstance(found, str)}
                sounds = map(Sounds, usable.values(), pool.map(for_codec, [given[index] for index in usable]))
                yield given, dict(zip(usable, sounds, strict=True))

    def codes(self, sounds: Sequence[Sounds], units: Sequence[int]) -> list[Grid | None]:
        """Of each clip, padded to last as long as that many units."""
        found: dict[int, Grid] = {}
        if (codec := self.codec) and self.tokenizer:
            clips = [clip for _, clip in sounds if clip is not None]
            lengths = [round(count / self.tokenizer.config.unit_rate * codec.sample_rate) for count in units]
            for batch, audio in equal_batches(clips, lengths, codec.sample_rate, codec.codebooks.device):
                found.update(zip(batch, codec.encode(audio).cpu().numpy(), strict=True))
        return [found.get(index) for index in range(len(sounds))]

    def _header(self) -> Header:
        if self.tokenizer is None:
            return Header(None)
        return Header(
            self.tokenizer.fingerprint(), self.tokenizer.config.levels, self.codec.levels if self.codec else 1
        )

    def _sides(self, given: Sequence[Half], sounds: dict[int, Sounds]) -> list[Side]:
        sides = [Side(h.language, normalize(h.text or "", h.language or "") or None, h.speaker) for h in given]
        if self.tokenizer and sounds:
            heard = iter(self.tokenizer.tokenize([clip for sound in sounds.values() for clip in sound.versions]))
            units = [[next(heard).units for _ in sound.versions] for sound in sounds.values()]
            codes = self.codes(list(sounds.values()), [len(versions[0]) for versions in units])
            for index, (first, *altered), grid in zip(sounds, units, codes, strict=True):
                sides[index] = replace(sides[index], units=first, altered=altered, codes=grid)
        return sides
