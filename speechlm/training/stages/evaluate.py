"""Scoring the model on the test rows, or on the held-out ones if there are none."""

import itertools
import json
from pathlib import Path

from speechlm.evaluation import evaluate, usable
from speechlm.inference.pipeline import SpeechLM
from speechlm.inference.unified import UnifiedEngine
from speechlm.model import Model
from speechlm.runtime import Runtime
from speechlm.storage.files import write_file
from speechlm.tasks import Tag, parse_tag
from speechlm.training.cluster import Cluster
from speechlm.training.journal import log
from speechlm.training.project import Project
from speechlm.training.stages.decoder import LEARNED, Learned


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    cluster.on_first(lambda: _score(project, folder))


def _score(project: Project, folder: Path) -> None:
    stage, corpus = project.config.evaluate, project.corpus
    assert stage
    model = SpeechLM(UnifiedEngine(Model(project.folders["model"], Runtime(project.runtime.device_name))))
    trained = map(parse_tag, Learned.read(project.folders["decoder"] / LEARNED).tags)
    # A chain is scored by way of its last task, which it answers.
    plain = (Tag(tag.tasks[-1:] if tag.hears else tag.tasks, tag.source, tag.target) for tag in trained)
    scores = {}
    for tag in dict.fromkeys(map(parse_tag, stage.tags) if stage.tags else plain):
        fitting = (row for row in corpus.rows("test" if corpus.test else "validation") if usable(tag, row))
        if not (rows := list(itertools.islice(fitting, stage.rows))):
            log.warning("no %s row has the fields to score %s", "test" if corpus.test else "held-out", tag)
            continue
        output = folder / "-".join([*tag.tasks, *filter(None, (tag.source, tag.target))]).lower()
        report = evaluate(model, tag, rows, output=output, protocol=stage.protocol, recognizer=stage.recognizer)
        scores[str(tag)] = report.scores
        log.info("%s on %d rows: %s", tag, len(rows), ", ".join(f"{k} {v:.2f}" for k, v in report.scores.items()))
    write_file(folder / "scores.json", json.dumps(scores, indent=2).encode())
