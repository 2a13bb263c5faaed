"""The encoder's features for a sample of the clips, kept on disk while a tokenizer is fitted to them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from speechlm.data.corpus import halves
from speechlm.data.manifest import Row
from speechlm.data.tokenizing import own_shards, read_clip
from speechlm.progress import report
from speechlm.storage.files import staged
from speechlm.text.normalize import plain
from speechlm.tokenizers.tokenizer import SpeechTokenizer

_SUFFIX = ".safetensors"


@dataclass(frozen=True)
class Clip:
    path: Path
    name: str
    language: str
    text: str  # plain, and empty if there is no transcript

    def features(self) -> Tensor:
        with safe_open(self.path, "pt") as file:  # opened each time, so that its pages do not stay in memory
            return file.get_tensor(self.name).float()


def write_features(rows: Iterable[Row], tokenizer: SpeechTokenizer, folder: Path, rank: int, processes: int) -> None:
    """Clips that cannot be read are passed over here; tokenizing lists them."""
    for number, path, shard in own_shards(rows, folder, rank, processes, _SUFFIX):
        report(f"Encoding clips, shard {number + 1}")
        read = [(half, clip) for row in shard for half in halves(row) if (clip := read_clip(half, row, tokenizer, []))]
        tensors = {
            str(index): features.half().cpu()
            for indexes, batch in tokenizer.features([clip.samples for _, clip in read])
            for index, features in zip(indexes, batch, strict=True)
        }
        with staged(path) as draft:
            save_file(
                tensors, draft, {"clips": json.dumps([[half.language, plain(half.text or "")] for half, _ in read])}
            )


def list_clips(folder: Path) -> list[Clip]:
    clips = []
    for path in sorted(folder.glob(f"*{_SUFFIX}")):
        with safe_open(path, "pt") as file:
            clips += [
                Clip(path, str(index), *about) for index, about in enumerate(json.loads(file.metadata()["clips"]))
            ]
    return clips
