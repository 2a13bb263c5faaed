"""Training the decoder on the task mixture."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from speechlm.data.examples import Example, ExampleMaker, ExampleOptions
from speechlm.data.mixture import PLAIN_TEXT, Draw, Mixture, Pool, task_pools
from speechlm.data.token_sets import TokenSet
from speechlm.decoder.decoder import save_decoder
from speechlm.decoder.vocabulary import Vocabulary
from speechlm.errors import InputError
from speechlm.storage.files import staged
from speechlm.storage.settings import Settings
from speechlm.tasks import Tag
from speechlm.training.cluster import Cluster
from speechlm.training.journal import log
from speechlm.training.learners.decoder import DecoderLearner
from speechlm.training.loop import Feed, train
from speechlm.training.project import PART, Project
from speechlm.training.stages.backbone import add_lora, initialize_units, starting_point

LEARNED = "learned.json"


class Learned(Settings):
    tags: tuple[str, ...]
    longest_seconds: float | None  # of the clips that it was trained on


@dataclass(frozen=True)
class _Examples:
    tasks: ExampleMaker
    plain: ExampleMaker
    longest: int

    def __call__(self, draw: Draw[Tag]) -> Example | None:
        example = (self.plain if draw.label.tasks == (PLAIN_TEXT,) else self.tasks)(draw)
        return example if max(example.length, example.size - example.length) <= self.longest else None


def feed(project: Project, split: str, vocabulary: Vocabulary) -> Feed:
    """Held-out examples are plain ones, so that their loss does not depend on the options."""
    stage, tokens = project.config.decoder, project.tokens(split)
    plain = TokenSet(project.folders["tokens"] / f"plain-{split}", None)
    pools: list[Pool[Tag]] = []
    for source, weights in ((tokens, stage.tasks), (plain, {PLAIN_TEXT: stage.plain_text_weight})):
        pools += task_pools(source, weights, stage.language_temperature, both_ways=stage.both_ways)
    options = stage.examples if split == "train" else ExampleOptions()
    makers = (ExampleMaker(source, vocabulary, options, project.tokens("silences")) for source in (tokens, plain))
    examples = _Examples(next(makers), next(makers), min(stage.longest, vocabulary.config.positions))
    return Feed(Mixture(pools, project.config.seed), examples)


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    stage, tokenizer = project.config.decoder, project.tokenizer
    torch.manual_seed(project.config.seed)
    network, vocabulary, fresh = starting_point(project, tokenizer.config.size if tokenizer else 1)
    if fresh:
        from_centroids = tokenizer and stage.unit_embeddings == "centroids"
        centroids = tokenizer.quantizer.codebook.centroids if tokenizer and from_centroids else None
        initialize_units(network, vocabulary.config.first_unit, centroids)
    feeds = (feed(project, "train", vocabulary), feed(project, "validation", vocabulary))
    learned = _survey(project, feeds[0])

    def build(network: torch.nn.Module) -> tuple[DecoderLearner, torch.nn.Module | None]:
        wrapper = add_lora(network, stage.lora) if stage.lora else None
        return DecoderLearner(network, vocabulary.config, stage), wrapper

    state = train("decoder", build(network)[0], feeds, stage.training, folder, cluster)
    del network

    def save() -> None:
        # Into a new network, since the trained one may be sharded or rounded to bf16.
        network = starting_point(project, vocabulary.config.units)[0]
        learner, wrapper = build(network)
        learner.load_state_dict(state)
        shutil.rmtree(folder / PART, ignore_errors=True)
        with staged(folder / PART) as draft:
            save_decoder(wrapper.merge_and_unload() if wrapper else network, vocabulary, draft, compact=False)  # type: ignore[operator]
        learned.write(folder / LEARNED)

    cluster.on_first(save)


def _survey(project: Project, training: Feed) -> Learned:
    """Say what the mixture holds, and what of it is too long to train on."""
    pools = [pool for pool in training.mixture.pools if pool.label.tasks != (PLAIN_TEXT,)]
    if not pools:
        tasks = ", ".join(project.config.decoder.tasks)
        raise InputError(f"no training row has the fields for any of the tasks {tasks}; see docs/data.md")
    tags = []
    for pool in pools:
        draws = Mixture([pool], 0).sample(100)
        too_long = 1 - len(training.items(draws)) / len(draws)
        log.info("decoder: %s from %d rows", pool.label, len(pool.members))
        if too_long:
            log.warning("about %.0f%% of %s is over decoder.longest, and is left out", 100 * too_long, pool.label)
        tags += [str(pool.label)] * (too_long < 1)
    if not project.tokenizer:
        return Learned(tags=tuple(dict.fromkeys(tags)), longest_seconds=None)
    tokens = project.tokens("train")
    clips = np.flatnonzero(tokens.has("units"))
    lengths = [len(units) for index in clips[:: 1 + len(clips) // 1000] if (units := tokens[index].units) is not None]
    longest = float(np.quantile(lengths, 0.9)) / project.tokenizer.config.unit_rate if lengths else None
    return Learned(tags=tuple(dict.fromkeys(tags)), longest_seconds=longest)
