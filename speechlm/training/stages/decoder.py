"""Training the decoder on the task mixture."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from speechlm.data.examples import Example, ExampleMaker, ExampleOptions
from speechlm.data.mixture import PLAIN_TEXT, Draw, Mixture, Pool, task_pools
from speechlm.data.token_sets import TokenSet
from speechlm.decoder.decoder import save_decoder
from speechlm.decoder.vocabulary import Vocabulary
from speechlm.errors import InputError
from speechlm.storage.settings import Settings
from speechlm.synthesis.splicing import WordBank
from speechlm.tasks import Tag
from speechlm.training.cluster import Cluster
from speechlm.training.feeding import Feed
from speechlm.training.journal import log
from speechlm.training.learners.decoder import DecoderLearner
from speechlm.training.loop import train
from speechlm.training.project import Project, new_part
from speechlm.training.stages.backbone import add_lora, initialize_units, starting_point
from speechlm.training.stages.script import SPOKEN
from speechlm.training.stages.splicing import BANK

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
        return example if example and max(example.length, example.size - example.length) <= self.longest else None


def feed(project: Project, split: str, vocabulary: Vocabulary) -> Feed:
    """Held-out examples are plain ones, so that their loss does not depend on the options."""
    stage, tokens = project.config.decoder, project.tokens(split)
    plain = TokenSet(project.folders["tokens"] / f"plain-{split}", None)
    bank = WordBank.read(project.folders["splicing"] / BANK, project.fingerprint) if stage.spliced else None
    spoken = [number for number, folder in enumerate(project.token_folders(split)) if folder.name.endswith(SPOKEN)]
    pools = partial(task_pools, temperature=stage.language_temperature, both_ways=stage.both_ways)
    mixture = [
        *pools(tokens, stage.tasks, imitated=np.isin(tokens.origins(), spoken) if stage.imitate != "all" else None),
        *pools(plain, {PLAIN_TEXT: stage.plain_text_weight}),
        *(pools(tokens, stage.spliced, spliced=bank.sizes) if bank else ()),
    ]
    options = stage.examples if split == "train" else ExampleOptions(as_said=stage.examples.as_said)
    tasks = ExampleMaker(tokens, vocabulary, options, project.tokens("silences"), bank.splice if bank else None)
    longest = min(stage.longest, vocabulary.config.positions)
    return Feed(
        Mixture(mixture, project.config.seed), _Examples(tasks, ExampleMaker(plain, vocabulary, options), longest)
    )


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    stage, tokenizer = project.config.decoder, project.tokenizer
    torch.manual_seed(project.config.seed)
    network, vocabulary, fresh = starting_point(project, tokenizer.config.size if tokenizer else 1)
    centroids = tokenizer.quantizer.codebook.centroids if tokenizer and stage.unit_embeddings != "random" else None
    if fresh:
        initialize_units(network, vocabulary.config.first_unit, centroids)
    feeds = (feed(project, "train", vocabulary), feed(project, "validation", vocabulary))
    learned = _survey(project, feeds[0])

    def build(network: Any) -> tuple[DecoderLearner, Any]:
        wrapper = add_lora(network, stage.lora) if stage.lora else None
        mapped = centroids if stage.unit_embeddings == "mapped" else None
        return DecoderLearner(network, vocabulary.config, stage, mapped), wrapper

    built = build(network)
    state = train("decoder", built[0], feeds, stage.training, folder, cluster)

    def save() -> None:
        # DeepSpeed leaves the trained network sharded, or rounded to bf16.
        learner, wrapper = build(starting_point(project, vocabulary.config.units)[0]) if cluster.deepspeed else built
        learner.cpu().load_state_dict(state)
        learner.fold_map()
        with new_part(folder) as draft:
            save_decoder(wrapper.merge_and_unload() if wrapper else learner.network, vocabulary, draft, compact=False)
        learned.write(folder / LEARNED)

    cluster.on_first(save)


def _survey(project: Project, training: Feed) -> Learned:
    """Say what the mixture holds, and what of it is too long to train on."""
    pools: dict[Tag, list[Pool[Tag]]] = {}
    for pool in training.mixture.pools:
        if pool.label.tasks != (PLAIN_TEXT,):
            pools.setdefault(pool.label, []).append(pool)
    if not pools:
        tasks = ", ".join(project.config.decoder.tasks)
        raise InputError(f"no training row has the fields for any of the tasks {tasks}; see docs/data.md")
    tags = []
    for tag, group in pools.items():
        draws = Mixture(group, 0).sample(1 + 100 // len(group))
        too_long = 1 - len(training.items(draws)) / len(draws)
        log.info("decoder: %s from %d rows", tag, sum(len(pool.members) for pool in group))
        if too_long:
            log.warning("about %.0f%% of %s is over decoder.longest, and is left out", 100 * too_long, tag)
        tags += [str(tag)] * (too_long < 1)
    if not project.tokenizer:
        return Learned(tags=tuple(tags), longest_seconds=None)
    tokens = project.tokens("train")
    clips = np.flatnonzero(tokens.has("units"))
    lengths = [len(units) for index in clips[:: 1 + len(clips) // 1000] if (units := tokens[index].units) is not None]
    longest = float(np.quantile(lengths, 0.9)) / project.tokenizer.config.unit_rate if lengths else None
    return Learned(tags=tuple(tags), longest_seconds=longest)
