"""One config's run: where each stage's folder is, and which parts are trained or kept.

A stage's folder is named after a hash of all that decides its result. A finished stage is therefore skipped for as
long as it matches, and a changed config never overwrites what an earlier one made.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from speechlm.data.corpus import Corpus
from speechlm.data.token_sets import TokenSet
from speechlm.errors import InputError, cause
from speechlm.inference.synthesizers import Synthesizer, load_synthesizer
from speechlm.model import Model
from speechlm.runtime import Runtime
from speechlm.storage.files import folder_digest, staged
from speechlm.storage.settings import Settings
from speechlm.tasks import Tag
from speechlm.tokenizers.tokenizer import SpeechTokenizer
from speechlm.training.config import NEUTRAL_KEYS, Config, RendererStage, Schedule, TokenizerStage

PART, FINISHED = "part", "finished"
DEFAULT_BACKBONE = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def new_part(stage: Path) -> Iterator[Path]:
    """A name to save a stage's part under. One that a stopped run has left is replaced."""
    shutil.rmtree(stage / PART, ignore_errors=True)
    with staged(stage / PART) as draft:
        yield draft


def _file_digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {cause(error)}") from error


def _leaves(value: Any, path: str = "") -> dict[str, Any]:
    if not isinstance(value, dict):
        return {path: value}
    branches = (_leaves(item, f"{path}.{key}") for key, item in value.items() if key not in NEUTRAL_KEYS)
    return {place: leaf for branch in branches for place, leaf in branch.items()}


def _key(*things: Any) -> str:
    """Settings count by how they differ from their defaults, so that a key added in a later release changes no hash."""

    def decisive(thing: Any) -> Any:
        if not isinstance(thing, Settings):
            return thing
        given, default = (_leaves(settings.model_dump(mode="json")) for settings in (thing, type(thing)()))
        return {place: given.get(place) for place in given | default if given.get(place) != default.get(place)}

    return hashlib.sha256(json.dumps(list(map(decisive, things)), sort_keys=True).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Project:
    config: Config
    corpus: Corpus
    runtime: Runtime

    @cached_property
    def base(self) -> Model | None:
        return Model(self.config.start_from, self.runtime) if self.config.start_from else None

    @property
    def has_sound(self) -> bool:
        return bool(self.corpus.clips or self.config.synthesis)

    @cached_property
    def synthesizer(self) -> Synthesizer | None:
        return load_synthesizer(self.config.synthesis.synthesizer, self.runtime) if self.config.synthesis else None

    @cached_property
    def tokenizer_stage(self) -> TokenizerStage | None:
        """None if there is none to fit: the one of `start_from` is kept, or there is no sound."""
        kept = self.base and self.base.has("tokenizer")
        return self.config.tokenizer or (TokenizerStage() if self.has_sound and not kept else None)

    @cached_property
    def renderer_stage(self) -> RendererStage | None:
        speaks = any(weight and Tag(tuple(chain.split())).speaks for chain, weight in self.config.decoder.tasks.items())
        needed = speaks and self.has_sound and not self.kept("renderer")
        return self.config.renderer or (RendererStage() if needed else None)

    @property
    def projection_codec(self) -> str | None:
        """The codec whose first codebook the projection learns to predict."""
        projection = self.tokenizer_stage and self.tokenizer_stage.projection
        return (self.renderer_stage or RendererStage()).codec if projection and projection.codec_weight else None

    @property
    def schedules(self) -> list[Schedule]:
        tokenizer = self.tokenizer_stage
        parts = (tokenizer and tokenizer.projection, self.config.decoder, self.renderer_stage)
        probe = [tokenizer.probe] if tokenizer and tokenizer.probe else []
        return [*(part.training for part in parts if part), *probe]

    @property
    def continues_decoder(self) -> bool:
        return self.base is not None and self.config.decoder.backbone is None and not self.config.decoder.scratch

    def kept(self, part: str) -> Path | None:
        """A renderer knows only the units of its own tokenizer, so it goes when that does."""
        return self.base.folder / part if self.base and self.base.has(part) and not self.tokenizer_stage else None

    @cached_property
    def folders(self) -> dict[str, Path]:
        """Of the stages that this config has, in their order."""
        config, data, renderer = self.config, self.corpus.digests[0], self.renderer_stage
        text, synthesis, codec = self._text_key(), config.synthesis, self.projection_codec
        # What a config does not have is left out, so that its hashes are those from before there was such a key.
        common = (data, config.seed, config.precision, *([text, synthesis.voices] if synthesis else []))
        kept_units = self.kept("tokenizer") and self.base and self.base.config.fingerprints
        tokenizer = _key(*common, self.tokenizer_stage, kept_units, *filter(None, [codec]))
        speech = [synthesis.minutes, synthesis.augment] if synthesis else []
        units = _key(tokenizer, config.data.augment, *speech)
        shifts = [config.data.augment.voices] if config.data.augment.voices else []
        start = folder_digest(self.base.folder / "decoder") if self.base and self.continues_decoder else None
        keys: dict[str, Any] = {
            "text": text,
            "tokenizer": self.tokenizer_stage and tokenizer,
            "tokens": _key(units, renderer and [renderer.codec, renderer.levels]),
            "splicing": config.decoder.spliced and units,
            "decoder": _key(units, config.decoder, start, *filter(None, [text])),
            "renderer": renderer and _key(tokenizer, renderer, *speech, *shifts),
        }
        kept = self.kept("renderer")
        keys["model"] = _key(keys["decoder"], keys["renderer"] or (kept and folder_digest(kept)))
        keys["evaluate"] = config.evaluate and _key(keys["model"], config.evaluate, self.corpus.digests[1])
        return {name: config.output / f"{name}-{key}" for name, key in keys.items() if key}

    def _text_key(self) -> str | None:
        """No path counts, so that the stage can be run on one machine and used on another."""
        config, script = self.config, []
        if not config.data.text:
            return None
        if synthesis := config.synthesis:
            kind, _, detail = synthesis.synthesizer.partition(":")
            script = [kind, detail and Path(detail).resolve().name, synthesis.rows, synthesis.characters, config.seed]
        scored = [(row.text, row.target_text) for row in self.corpus.scored()]
        return _key(list(map(_file_digest, config.data.text)), config.data.held_out, scored, script)

    def finished(self, stage: str) -> bool:
        return (self.folders[stage] / FINISHED).exists()

    def part(self, name: str) -> Path | None:
        """The folder that the model's tokenizer, decoder or renderer comes from."""
        return self.folders[name] / PART if name in self.folders else self.kept(name)

    @cached_property
    def tokenizer(self) -> SpeechTokenizer | None:
        folder = self.folders["tokenizer"] / PART if self.tokenizer_stage else self.kept("tokenizer")
        return SpeechTokenizer.load(folder, self.runtime) if folder else None

    @cached_property
    def fingerprint(self) -> str | None:
        return self.tokenizer.fingerprint() if self.tokenizer else None

    def token_folders(self, name: str) -> list[Path]:
        """Those called `name` or `name-*`, of the tokens stage and then of the text stage."""
        stages = filter(None, map(self.folders.get, ("tokens", "text")))
        return [folder for stage in stages for folder in sorted(stage.glob(f"{name}*"))]

    def tokens(self, name: str) -> TokenSet:
        return TokenSet(self.token_folders(name), self.fingerprint)
