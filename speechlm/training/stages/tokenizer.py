"""Fitting the tokenizer: features, then the projection, then the codebook, then a report on the units."""

import copy
import itertools
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from speechlm.data.mixture import Draw, Mixture, Pool
from speechlm.data.tokenizing import Tokenizing, own_shards
from speechlm.errors import InputError
from speechlm.storage.files import staged
from speechlm.storage.hub import Source
from speechlm.storage.pretrained import load_pretrained
from speechlm.storage.weights import as_half, load_module, write_state
from speechlm.tokenizers import encoders
from speechlm.tokenizers.codebook import Codebook
from speechlm.tokenizers.config import ProjectionConfig, TokenizerConfig
from speechlm.tokenizers.fitting import fit_codebook
from speechlm.tokenizers.projection import Projection, Speller
from speechlm.tokenizers.tokenizer import Quantizer, SpeechTokenizer
from speechlm.training.cluster import Cluster
from speechlm.training.config import ProjectionStage, Schedule, TokenizerStage
from speechlm.training.feeding import Feed
from speechlm.training.learners.speller import SpellerLearner, Utterance
from speechlm.training.loop import train
from speechlm.training.project import Project, new_part
from speechlm.training.stages.features import SUFFIX, Clip, list_clips, write_features
from speechlm.training.stages.script import SPOKEN, spoken_shards
from speechlm.training.stages.tokenizer_report import error_rates, write_report
from speechlm.training.stages.tokens import load_codec

_PROBE_WIDTH = 256
_USABLE_SPELLING = 35.0  # CER; a speller worse than this would mislead the decoder more than guide it


@dataclass(frozen=True)
class _Utterances:
    clips: Sequence[Clip]
    alphabet: str
    width: int
    noise: float
    convert: Callable[[Tensor], Tensor] | None
    coded: bool

    def __call__(self, draw: Draw[None]) -> Utterance:
        clip = self.clips[draw.member]
        features = self.convert(clip.stored().float()) if self.convert else clip.stored()
        noise = np.random.default_rng(draw.seed).normal(0, self.noise, (len(features), self.width))
        letters = 1 + np.array([index for index in map(self.alphabet.find, clip.text) if index >= 0], np.int64)
        codes = clip.stored("codes").numpy() if self.coded else None
        return Utterance(features.numpy(), letters, noise.astype(np.float32), codes)


def plan(stage: TokenizerStage) -> TokenizerConfig:
    """All but the projection, whose alphabet comes from the data. It fetches the encoder, and checks its layers."""
    source = Source(name=stage.encoder).pinned()
    network = load_pretrained(None, source, encoders.load_network)
    depth = network.config.num_hidden_layers
    layers = stage.layers or tuple(sorted({max(1, depth * 3 // 4), depth}))
    encoders.adapt(network, layers)
    width = network.config.hidden_size * len(layers)
    return TokenizerConfig(
        encoder=source, layers=layers, feature_width=width, pool=stage.pool, levels=stage.levels, size=stage.size
    )


class _Fitting:
    def __init__(self, project: Project, folder: Path, cluster: Cluster) -> None:
        assert project.tokenizer_stage
        self.project, self.stage, self.folder, self.cluster = project, project.tokenizer_stage, folder, cluster
        self.config = cluster.on_first(lambda: plan(self.stage))
        self.codec = load_codec(project.projection_codec, 1, project.runtime) if project.projection_codec else None
        cluster.on_each(self.encode)
        self.clips = list_clips(folder / "features/train")
        if not self.clips:
            raise InputError("none of the training clips can be read; `speechlm train --check` says why")
        self.spelt = [clip for clip in self.clips if clip.text]
        self.held_out = [clip for clip in list_clips(folder / "features/validation") if clip.text]
        self.alphabet = "".join(sorted({" ", *(letter for clip in self.spelt for letter in clip.text)}))

    def encode(self) -> None:
        project, stage, share = self.project, self.stage, (self.cluster.rank, self.cluster.size)
        tokenizer = SpeechTokenizer(self.config, Quantizer(self.config), project.runtime)
        for split, stride in (("train", max(1, -(-project.corpus.clips // stage.clips))), ("validation", 1)):
            job = Tokenizing(tokenizer, self.codec, stage.augment if split == "train" else None, project.config.seed)
            heard = (row for row in project.corpus.rows(split) if row.audio or row.target_audio)
            rows, folder = itertools.islice(heard, 0, stage.clips * stride, stride), self.folder / "features" / split
            write_features(own_shards(rows, folder, *share, SUFFIX), job)
            folder = folder.with_name(f"{split}-{SPOKEN}")
            write_features(spoken_shards(project, split, folder, *share, for_fitting=stage.clips // 2), job)

    def learn(
        self,
        name: str,
        build: Callable[[], Projection | Speller],
        schedule: Schedule,
        settings: ProjectionStage | None = None,
        convert: Callable[[Tensor], Tensor] | None = None,
    ) -> Projection | Speller:
        """Train by CTC, and give every process the result."""
        path, seed, width = self.folder / f"{name}.safetensors", self.project.config.seed, self.config.point_width
        codec = self.codec if settings else None

        def feed(clips: Sequence[Clip], noise: float) -> Feed:
            pools = [Pool(None, np.arange(len(clips)))] if clips else []
            return Feed(Mixture(pools, seed), _Utterances(clips, self.alphabet, width, noise, convert, bool(codec)))

        def learner() -> SpellerLearner:
            if not (settings and codec):
                return SpellerLearner(build())
            # The first code takes the place of the blank.
            head = Speller(width, settings.width, codec.codebooks.shape[1] - 1, per_unit=1)
            return SpellerLearner(build(), head, settings.codec_weight)

        def keep() -> None:
            own = {key.removeprefix("part."): value for key, value in state.items() if key.startswith("part.")}
            with staged(path) as draft:
                write_state(as_half(own), draft)

        if not self.cluster.on_first(path.exists):
            torch.manual_seed(seed)
            feeds = (feed(self.spelt, settings.noise if settings else 0), feed(self.held_out, 0))
            state = train(name, learner(), feeds, schedule, self.folder / name, self.cluster)
            self.cluster.on_first(keep)
        return load_module(build, path).requires_grad_(False)

    def fit_projection(self) -> Projection | None:
        if not (settings := self.stage.projection):
            return None
        if not self.spelt:
            raise InputError("a projection needs clips with text, and there are none; set tokenizer.projection: null")
        shape = settings.model_dump(include={"width", "blocks", "bottleneck"})
        config = ProjectionConfig(**shape, alphabet=self.alphabet, languages=())
        self.config = self.config.model_copy(update={"projection": config})
        width = self.config.feature_width
        projection = self.learn("projection", lambda: Projection(width, config), settings.training, settings)
        assert isinstance(projection, Projection)
        return projection

    def fit_codebook(self, quantizer: Quantizer) -> Codebook:
        config, seed = self.config, self.project.config.seed
        random, device = np.random.default_rng(seed), self.project.runtime.device
        placed = copy.deepcopy(quantizer).to(device)

        def points() -> Iterator[Tensor]:
            for index in random.permutation(len(self.clips)):
                yield placed.points(self.clips[index].features(device))[0].cpu()

        return fit_codebook(points, config.levels, config.size, config.point_width, seed)

    def finish(self, quantizer: Quantizer, probe: Speller | None) -> None:
        rates, config, device = {}, self.config, self.project.runtime.device
        quantizer.to(device)
        # With nothing held out, the training clips at least show whether it has learned to spell.
        judged = self.held_out or self.spelt[:200]
        if probe:
            probe.to(device)
            rates["probe"] = error_rates(
                judged, self.alphabet, lambda c: probe(quantizer.quantized(c.features(device)))
            )
        if (projection := quantizer.projection) and config.projection:
            rates["speller"] = found = error_rates(
                judged, self.alphabet, lambda clip: projection.speller(projection(clip.features(device)))
            )
            heard = sorted({clip.language for clip in self.spelt})
            usable = tuple(code for code in heard if found.get(code, found["all"]) < _USABLE_SPELLING)
            config = config.model_copy(
                update={"projection": config.projection.model_copy(update={"languages": usable})}
            )
        write_report(self.folder, config, quantizer, self.clips, rates, held_out=bool(self.held_out))
        with new_part(self.folder) as draft:
            SpeechTokenizer(config, quantizer, self.project.runtime).save(draft, compact=False)
        shutil.rmtree(self.folder / "features")


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    fitting = _Fitting(project, folder, cluster)
    projection = fitting.fit_projection()
    quantizer = Quantizer(fitting.config)
    quantizer.projection = projection
    quantizer.codebook = cluster.on_first(lambda: fitting.fit_codebook(quantizer))
    probe = None
    if fitting.spelt and fitting.stage.probe:
        shape = (fitting.config.point_width, _PROBE_WIDTH, len(fitting.alphabet))
        probe = fitting.learn("probe", lambda: Speller(*shape), fitting.stage.probe, convert=quantizer.quantized)
    assert not isinstance(probe, Projection)
    cluster.on_first(lambda: fitting.finish(quantizer, probe))
