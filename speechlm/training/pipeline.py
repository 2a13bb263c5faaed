"""`speechlm train`: each stage in turn, passing over those that are finished."""

import json
import logging
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from speechlm.data.corpus import Corpus
from speechlm.data.sources import DatasetSource, dataset_manifest, skipped_rows
from speechlm.errors import OptionError, OutputError, TrainingError, cause
from speechlm.storage.files import write_file
from speechlm.training.checks import fetch_parts, refuse_mistakes
from speechlm.training.cluster import Cluster
from speechlm.training.config import STAGES, Config
from speechlm.training.journal import log
from speechlm.training.project import FINISHED, Project
from speechlm.training.stages import decoder, evaluate, model, renderer, splicing, text, tokenizer, tokens

_RUNNERS = dict(zip(STAGES, (text, tokenizer, tokens, splicing, decoder, renderer, model, evaluate), strict=True))
_NEEDS = {
    "tokenizer": ("text",),
    "tokens": ("text", "tokenizer"),
    "splicing": ("tokens",),
    "decoder": ("tokens", "splicing"),
    "renderer": ("tokens",),
    "model": ("decoder", "renderer"),
    "evaluate": ("model",),
}


def read_corpus(config: Config) -> Corpus:
    def manifest(source: Path | DatasetSource) -> Path:
        if isinstance(source, Path):
            return source
        path = dataset_manifest(source, config.output / "datasets")
        if skipped := skipped_rows(path):
            log.warning("%d rows of %s have neither text nor audio", len(skipped), source.dataset)
        return path

    data = config.data
    train, validation, test = (list(map(manifest, split)) for split in (data.train, data.validation, data.test))
    corpus = Corpus(train, validation, test, data.plain_text).surveyed(data.held_out)
    if corpus.left_out:
        log.info("%d sentences are left out of training for having the clip of a held-out row", len(corpus.left_out))
    return corpus


def train(config: Config, only: Sequence[str] = ()) -> Path | None:
    """Run every stage, or those in `only`. The first process gets the model's folder, once all its parts exist."""
    cluster = Cluster(config.precision)
    if not cluster.first:
        log.setLevel(logging.CRITICAL)
    project = Project(config, cluster.on_first(lambda: read_corpus(config)), cluster.runtime)
    cluster.on_first(lambda: refuse_mistakes(project))
    if cluster.deepspeed and any(schedule.optimizer == "muon" for schedule in project.schedules):
        raise OptionError("Muon needs whole matrices, which DeepSpeed shards; set optimizer: adamw")
    if absent := [stage for stage in only if stage not in project.folders]:
        raise OptionError(f"this config has no {absent[0]} stage; its stages are {', '.join(project.folders)}")
    cluster.on_each(lambda: fetch_parts(project))
    with _alone_in(config.output, cluster):
        for stage in project.folders:
            finished = cluster.on_first(lambda: [name for name in project.folders if project.finished(name)])
            waiting = [name for name in _NEEDS.get(stage, ()) if name in project.folders and name not in finished]
            if stage in finished:
                log.info("%s: already finished", stage)
            elif stage in only and waiting:
                raise TrainingError(f"the {stage} stage needs the {waiting[0]} stage to have finished")
            elif not only or stage in only or (stage == "model" and not waiting):
                _run_stage(stage, project, cluster)
            if stage == "model":
                published = cluster.on_first(lambda: model.publish(project) if project.finished("model") else None)
    return published if cluster.first else None


def _run_stage(stage: str, project: Project, cluster: Cluster) -> None:
    folder = project.folders[stage]
    log.info("%s: in %s", stage, folder)
    if stage != "model":
        record = json.dumps(project.config.model_dump(mode="json"), indent=2).encode()
        cluster.on_first(lambda: write_file(folder / "config.json", record))
    start = time.monotonic()
    _RUNNERS[stage].run(project, folder, cluster)
    log.info("%s: took %.1f minutes", stage, (time.monotonic() - start) / 60)
    cluster.on_first(lambda: write_file(folder / FINISHED, folder.name.encode()))


@contextmanager
def _alone_in(output: Path, cluster: Cluster) -> Iterator[None]:
    """Keep other runs out of `output`, and make sure that every process of this one sees the same folder."""
    with ExitStack() as stack:

        def claim() -> str:
            try:
                output.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(output / ".lock", timeout=0))
            except Timeout as error:
                raise TrainingError(f"another run is using {output}") from error
            except OSError as error:
                raise OutputError(f"cannot write {output}: {cause(error)}") from error
            (mark := output / f".seen-{secrets.token_hex(4)}").touch()
            stack.callback(mark.unlink)
            return mark.name

        mark = cluster.on_first(claim)
        if not all(cluster.gather((output / mark).exists())):
            raise TrainingError(f"{output} must be on a file system that all the machines share")
        yield
