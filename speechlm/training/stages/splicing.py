"""Cutting the training clips into a bank of words, from which the decoder's stage splices speech for any text."""

from pathlib import Path

import torch

from speechlm.languages import language_name
from speechlm.runtime import Runtime
from speechlm.synthesis.units import collect_words
from speechlm.tokenizers.tokenizer import SpeechTokenizer
from speechlm.training.cluster import Cluster
from speechlm.training.journal import log
from speechlm.training.project import Project

BANK = "words.arrow"
_MOST_CLIPS = 50_000


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    cluster.on_first(lambda: _collect(project, folder))


def _collect(project: Project, folder: Path) -> None:
    part = project.part("tokenizer")
    assert part
    tokenizer = SpeechTokenizer.load(part, Runtime("cpu", "fp32"))
    bank = collect_words(project.tokens("train"), tokenizer, _MOST_CLIPS, workers=torch.get_num_threads() - 1)
    bank.write(folder / BANK)
    log.info("splicing: %s", ", ".join(f"{size} {language_name(code)} words" for code, size in bank.sizes.items()))
