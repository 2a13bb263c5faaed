"""Pretrained parts and whole models, from a folder or from the Hugging Face hub."""

import io
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speechlm.errors import ModelError, cause
from speechlm.progress import Progress, current_listener
from speechlm.storage.settings import Settings

# Never pickles or code, and none of the other frameworks' copies.
WEIGHT_FILES = ("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json")
TEXT_FILES = ("config.json", "tokenizer*", "special_tokens_map.json", "vocab.*", "merges.txt", "*.model")
SMALL_FILES = (*TEXT_FILES, "*processor_config.json", "generation_config.json", "added_tokens.json", "*.spm")


class Source(Settings):
    """A hub name with the commit that was used, or a folder."""

    name: str
    revision: str | None = None

    @classmethod
    def named(cls, name: str) -> "Source":
        """A folder, or a hub name with an optional `@revision`."""
        repository, _, revision = (name, "", "") if Path(name).is_dir() else name.partition("@")
        return cls(name=repository, revision=revision or None)

    def folder(self, patterns: Sequence[str] = WEIGHT_FILES) -> Path:
        """Where its files are, after downloading them if need be. A pinned, complete copy needs no network."""
        if Path(self.name).is_dir():
            return Path(self.name)
        from huggingface_hub import snapshot_download

        request: dict[str, Any] = {"revision": self.revision, "allow_patterns": list(patterns)}
        try:
            with _silent_hub():
                if self.revision and patterns == WEIGHT_FILES and (local := self._cached()):
                    return local
                return Path(snapshot_download(self.name, tqdm_class=_progress_bar(self.name), **request))
        except Exception as error:  # the hub client passes on the errors of whichever HTTP library it uses
            raise ModelError(f"{self.name} is not a folder and cannot be downloaded: {cause(error)}") from error

    def pinned(self, patterns: Sequence[str] = WEIGHT_FILES) -> "Source":
        """The same files under a name that will always mean them."""
        folder = self.folder(patterns)
        if Path(self.name).is_dir():
            return Source(name=str(folder.resolve()))
        return Source(name=self.name, revision=folder.name)

    def _cached(self) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        config = try_to_load_from_cache(self.name, "config.json", revision=self.revision)
        if not isinstance(config, str):
            return None
        folder = Path(config).parent
        index = folder / "model.safetensors.index.json"
        shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
        return folder if all((folder / shard).exists() for shard in shards) else None


@contextmanager
def _silent_hub() -> Iterator[None]:
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _progress_bar(name: str) -> Any:
    """A tqdm class that reports to our listener and draws nothing."""
    from tqdm import tqdm

    listener = current_listener()  # downloads run on other threads

    class Reporter(tqdm):
        monitor_interval = 0  # or each such class would start a thread that never ends

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            kwargs.pop("name", None)
            super().__init__(*args, **{**kwargs, "file": io.StringIO(), "disable": False})

        def display(self, *_: Any, **__: Any) -> bool:
            if self.unit == "B" and self.total:
                listener(Progress(f"Downloading {name}", self.n, self.total))
            return True

    return Reporter
