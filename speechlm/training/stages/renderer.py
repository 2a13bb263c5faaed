"""Training the renderer."""

from pathlib import Path

import numpy as np
import torch

from speechlm.audio import read_audio
from speechlm.data.mixture import Mixture, Pool
from speechlm.inference.activity import detect
from speechlm.inference.voice import clearest
from speechlm.renderer.codec import Codec
from speechlm.renderer.config import RendererConfig
from speechlm.renderer.network import RendererNetwork, latent
from speechlm.renderer.renderer import Renderer, Voice
from speechlm.runtime import Runtime
from speechlm.storage.hub import Source
from speechlm.storage.weights import State
from speechlm.tokenizers.config import SAMPLE_RATE
from speechlm.training.cluster import Cluster
from speechlm.training.feeding import Feed
from speechlm.training.journal import Journal
from speechlm.training.learners.renderer import RendererLearner, WindowMaker
from speechlm.training.loop import train
from speechlm.training.project import Project, new_part
from speechlm.training.stages.script import SPOKEN
from speechlm.training.stages.tokens import renderer_codec

_SAMPLE_SECONDS = 4


def _configure(project: Project, codec: Codec) -> RendererConfig:
    stage, tokenizer = project.renderer_stage, project.tokenizer
    assert stage and tokenizer
    return RendererConfig(
        **stage.model_dump(include={"method", "levels", "width", "heads", "blocks", "window_seconds"}),
        codec=Source(name=stage.codec).pinned(),
        units=tokenizer.config.size,
        unit_rate=tokenizer.config.unit_rate,
        frame_rate=codec.frame_rate,
        codes=codec.codebooks.shape[1],
        code_width=codec.codebooks.shape[2],
        hidden=stage.width * 11 // 4,
    )


def _first_voice(windows: WindowMaker) -> Voice:
    """The start of the first clip that is long enough, or else of the longest, repeated."""
    config = windows.config
    frames, units = (round(config.voice_seconds * rate) for rate in (config.frame_rate, config.unit_rate))
    sides = [windows.tokens[index] for index in windows.members[:200]]
    side = max(sides, key=lambda side: min(units, 0 if side.units is None else len(side.units)))
    assert side.units is not None and side.codes is not None
    return Voice(np.resize(side.units[:, 0], units), np.resize(side.codes, (frames, config.levels)))


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    stage, tokenizer, codec = project.renderer_stage, project.tokenizer, renderer_codec(project)
    assert stage and tokenizer and codec
    config = _configure(project, codec)
    training, held_out = (WindowMaker(project.tokens(split), config) for split in ("train", "validation"))
    # A model carries its default voice, and a synthetic one is nobody's.
    voice = _first_voice(WindowMaker(project.tokens(f"train-{SPOKEN}"), config) if project.synthesizer else training)

    def feed(windows: WindowMaker) -> Feed:
        return Feed(
            Mixture([Pool(None, windows.members)] if len(windows.members) else [], project.config.seed), windows
        )

    torch.manual_seed(project.config.seed)
    network = RendererNetwork(config)
    sampled = training.members[:: 1 + len(training.members) // 100]
    codes = torch.cat([torch.tensor(training.tokens[index].codes) for index in sampled])
    vectors = latent(codec.codebooks.cpu(), codes)
    network.latent_mean, network.latent_scale = vectors.mean(0), vectors.std(0).clamp(min=1e-3)

    def renderer(state: State) -> Renderer:
        network = RendererNetwork(config).eval()
        network.load_state_dict({name.removeprefix("network."): tensor for name, tensor in state.items()})
        made = Renderer(config, network, voice, Runtime(project.runtime.device_name, "fp32"))
        made.codec = codec
        return made

    def listen(state: State, journal: Journal, step: int) -> None:
        windows, made = held_out if len(held_out.members) else training, renderer(state)
        units = windows.tokens[windows.members[0]].units
        assert units is not None
        [sound] = made.render([units[: round(_SAMPLE_SECONDS * config.unit_rate), 0]], [made.default_voice], [0])
        journal.heard(step, "sample", sound)

    def save() -> None:
        made = renderer(state)
        if stage.voice:
            speech, activity = read_audio(stage.voice, codec.sample_rate), detect(read_audio(stage.voice, SAMPLE_RATE))
            made.default_voice = made.voice(clearest(speech, activity, config.voice_seconds) or speech, tokenizer)
        with new_part(folder) as draft:
            made.save(draft, compact=False)

    learner = RendererLearner(network, codec.codebooks)
    state = train("renderer", learner, (feed(training), feed(held_out)), stage.training, folder, cluster, listen)
    cluster.on_first(save)
