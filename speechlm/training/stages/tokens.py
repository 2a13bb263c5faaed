"""Tokenizing the corpus."""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from speechlm.data.token_sets import copy_rows
from speechlm.data.tokenizing import Tokenizing
from speechlm.errors import InputError
from speechlm.renderer import codec
from speechlm.runtime import Runtime
from speechlm.storage.files import write_file
from speechlm.storage.hub import Source
from speechlm.storage.pretrained import load_pretrained
from speechlm.training.cluster import Cluster
from speechlm.training.journal import log
from speechlm.training.project import Project
from speechlm.training.stages.script import SPOKEN, spoken_shards


def load_codec(name: str, levels: int, runtime: Runtime) -> codec.Codec:
    network = load_pretrained(None, Source(name=name).pinned(), codec.load_network)
    return codec.adapt(network, levels, runtime)


def renderer_codec(project: Project) -> codec.Codec | None:
    """Only a renderer that is to be trained needs codes."""
    stage = project.renderer_stage
    return load_codec(stage.codec, stage.levels, project.runtime) if stage else None


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    def write() -> None:
        corpus, share = project.corpus, (cluster.rank, cluster.size)
        exact = Tokenizing(project.tokenizer, renderer_codec(project), seed=project.config.seed)
        altered = replace(exact, augmentation=project.config.data.augment)
        altered.write(corpus.rows("train", token_sets=False), folder / "train", *share, total=corpus.rows_count)
        exact.write(corpus.rows("validation", token_sets=False), folder / "validation", *share)
        if synthesis := project.config.synthesis:
            for shard in spoken_shards(project, "validation", folder / f"validation-{SPOKEN}", *share):
                exact.write_shard(shard)
            end = time.monotonic() + 60 * (synthesis.minutes or math.inf)
            for shard in spoken_shards(project, "train", folder / f"train-{SPOKEN}", *share):
                replace(exact, augmentation=synthesis.augment).write_shard(shard)
                if time.monotonic() > end:
                    break
        for split in ("train", "validation"):
            Tokenizing(None).write(corpus.plain_rows(split), folder / f"plain-{split}", *share)
            for number, ready in enumerate(corpus.token_sets(split) if cluster.first else ()):
                copy_rows(ready, folder / f"{split}-{number}", partial(corpus.holds, split))
        if cluster.first and (project.has_sound or corpus.ready):
            exact.write_silences(folder / "silences")

    cluster.on_each(write)
    cluster.on_first(lambda: _account(project, folder))


def _account(project: Project, folder: Path) -> None:
    sets = [project.tokens(split) for split in ("train", "validation")]
    clips = int(sum(tokens.audible().sum() for tokens in sets))
    log.info("tokens: %d training and %d held-out rows, with %d clips", len(sets[0]) // 2, len(sets[1]) // 2, clips)
    if problems := [problem for tokens in sets for problem in tokens.problems()]:
        write_file(
            listing := folder / "unreadable.txt", "".join(f"{line}\n" for line in problems).encode(errors="replace")
        )
        count = f"{len(problems)} of {clips + len(problems)} clips"
        message = f"{count} cannot be used, as {listing} lists; the first: {problems[0]}"
        if len(problems) > clips:
            raise InputError(message)
        log.warning("%s", message)
