"""The encoder's features for a sample of the clips, kept on disk while a tokenizer is fitted to them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from speechlm.data.token_sets import Grid
from speechlm.data.tokenizing import Shard, Tokenizing
from speechlm.progress import report
from speechlm.storage.files import staged
from speechlm.text.normalize import plain

SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Clip:
    path: Path
    name: str
    language: str
    text: str  # plain, and empty if there is no transcript

    def stored(self, prefix: str = "") -> Tensor:
        """Its features in half precision, or with the prefix `codes`, the codec's first code at each unit."""
        with safe_open(self.path, "pt") as file:  # opened each time, so that its pages do not stay in memory
            return file.get_tensor(prefix + self.name)

    def features(self, device: torch.device) -> Tensor:
        """As a batch of one."""
        return self.stored().to(device).float()[None]


def write_features(shards: Iterable[Shard], job: Tokenizing) -> None:
    """An altered copy is a clip of its own, with the codes of the original.

    Clips that cannot be read are passed over here; tokenizing lists them.
    """
    assert job.tokenizer
    for shard in shards:
        report(f"Encoding clips, shard {shard.number + 1}")
        tensors: dict[str, Tensor] = {}
        about: list[tuple[str | None, str]] = []
        for halves, sounds in job.read(shard, []):
            clips, first = [clip for sound in sounds.values() for clip in sound.versions], len(about)
            for indexes, batch in job.tokenizer.features(clips):
                tensors |= {str(first + i): row.clone() for i, row in zip(indexes, batch.half().cpu(), strict=True)}
            starts = np.cumsum([first, *(len(sound.versions) for sound in sounds.values())])[:-1]
            units = [len(tensors[str(start)]) for start in starts]
            coded = zip(sounds.items(), units, job.codes(list(sounds.values()), units), strict=True)
            for (index, sound), count, codes in coded:
                for clip in sound.versions:
                    if codes is not None:
                        pace = len(codes) / count * len(sound.versions[0]) / len(clip)
                        tensors[f"codes{len(about)}"] = _stretched(codes, len(tensors[str(len(about))]), pace)
                    about.append((halves[index].language, plain(halves[index].text or "")))
        with staged(shard.path) as draft:
            save_file(tensors, draft, {"clips": json.dumps(about)})


def _stretched(codes: Grid, units: int, frames_a_unit: float) -> Tensor:
    return torch.from_numpy(
        codes[np.minimum(((np.arange(units) + 0.5) * frames_a_unit).astype(int), len(codes) - 1), 0]
    )


def list_clips(folder: Path) -> list[Clip]:
    """Of the folder, and of those whose names start with its name."""
    clips = []
    for path in sorted(folder.parent.glob(f"{folder.name}*/[!.]*{SUFFIX}")):
        with safe_open(path, "pt") as file:
            clips += [
                Clip(path, str(index), *about) for index, about in enumerate(json.loads(file.metadata()["clips"]))
            ]
    return clips
