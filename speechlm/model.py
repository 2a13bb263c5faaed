"""The model folder: a tokenizer, a decoder and a renderer, tied together by the tokenizer's fingerprint.

Opening one reads a single JSON file. Each part, and torch with it, is loaded when it is first used.
"""

import json
import os
import re
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import PositiveFloat, PositiveInt

from speechlm.errors import ModelError, OutputError, cause
from speechlm.progress import report
from speechlm.runtime import Runtime
from speechlm.storage.files import PathLike, copy_tree, staged
from speechlm.storage.hub import Source
from speechlm.storage.settings import Settings
from speechlm.tasks import Tag, parse_tag
from speechlm.text.profiles import Profiles

if TYPE_CHECKING:
    from speechlm.decoder.decoder import Decoder
    from speechlm.renderer.renderer import Renderer
    from speechlm.tokenizers.tokenizer import SpeechTokenizer

FORMAT = 1
STARTER = Path(__file__).parent / "starter"
CONFIG, PROFILES = "speechlm.json", "languages.json"
_HUB_FILES = ("*.json", "*.safetensors", "README.md")


class ModelConfig(Settings):
    format: int = FORMAT
    tags: tuple[str, ...]  # those that the decoder was trained on
    fingerprints: dict[str, str]  # for each part, the tokenizer whose units it knows
    segment_seconds: PositiveFloat = 7  # speech is cut into pieces of about this length,
    longest_seconds: PositiveFloat = 11  # and never longer than this
    translation_characters: PositiveInt = 300  # the longest text to translate at a time
    speech_characters: PositiveInt = 120  # and to speak
    terms: bool = False  # whether it was trained to use a glossary


class Model:
    def __init__(self, name: PathLike | None = None, runtime: Runtime | None = None) -> None:
        """`name` is a folder or a hub name, with an optional `@revision`; the default is the bundled starter."""
        self.folder = _find(name)
        self.runtime = runtime or Runtime()
        self.config = _read_config(self.folder)
        self.tags: tuple[Tag, ...] = tuple(map(parse_tag, self.config.tags))
        if len(set(self.config.fingerprints.values())) > 1:
            raise ModelError(f"the parts of {self.folder} were trained on the units of different tokenizers")

    @cached_property
    def tokenizer(self) -> "SpeechTokenizer":
        from speechlm.tokenizers.tokenizer import SpeechTokenizer

        tokenizer = SpeechTokenizer.load(self._part("tokenizer"), self.runtime)
        if tokenizer.fingerprint() != self.config.fingerprints["tokenizer"]:
            raise ModelError(f"the tokenizer in {self.folder} is not the one that the model was trained with")
        return tokenizer

    @cached_property
    def decoder(self) -> "Decoder":
        from speechlm.decoder.decoder import Decoder

        return Decoder.load(self._part("decoder"), self.runtime)

    @cached_property
    def renderer(self) -> "Renderer":
        from speechlm.renderer.renderer import Renderer

        return Renderer.load(self._part("renderer"), self.runtime)

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles.read(self.folder / PROFILES)

    def has(self, part: str) -> bool:
        return part in self.config.fingerprints

    def _part(self, part: str) -> Path:
        if not self.has(part):
            raise ModelError(f"the model in {self.folder} has no {part}")
        return self.folder / part

    def save(self, folder: PathLike, *, compact: bool = False) -> None:
        """Write a new folder: whole, which needs no network to load, or compact, which refers to hub weights."""
        from speechlm.storage.pretrained import WHOLE

        target = Path(folder)
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise OutputError(f"{folder} already exists; name a new or empty folder")
        exact = Model(self.folder, Runtime("cpu", "fp32"))
        with staged(target) as draft:
            draft.mkdir()
            for part in self.config.fingerprints:
                report(f"Saving the {part}")
                if (self.folder / part / WHOLE).is_dir() != compact:  # it already has the wanted form
                    copy_tree(self.folder / part, draft / part)
                else:
                    getattr(exact, part).save(draft / part, compact=compact)
            for name in (CONFIG, PROFILES, "README.md"):
                if (self.folder / name).exists():
                    copy_tree(self.folder / name, draft / name)


def _find(name: PathLike | None) -> Path:
    if name is None or (name == "starter" and not (Path("starter") / CONFIG).exists()):
        return STARTER
    if (folder := Path(name).expanduser()).is_dir():
        return folder.resolve()
    found = re.fullmatch(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?", os.fspath(name))
    if not found or not isinstance(name, str):
        raise ModelError(f"there is no model {name}: give a folder, or a hub name such as owner/model")
    source = Source(name=found[1], revision=found[2])
    if not (source.folder([CONFIG]) / CONFIG).exists():  # before gigabytes of some other model are fetched
        raise ModelError(f"{name} is not a speechlm model: it has no {CONFIG}")
    return source.folder(_HUB_FILES)


def _read_config(folder: Path) -> ModelConfig:
    path = folder / CONFIG
    if not path.is_file():
        raise ModelError(f"{folder} is not a speechlm model: it has no {CONFIG}")
    try:
        version = json.loads(path.read_bytes())["format"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path} is damaged: {cause(error)}") from error
    if version != FORMAT:
        raise ModelError(f"{folder} has format {version}, and this release reads format {FORMAT}; upgrade speechlm")
    return ModelConfig.read(path)
