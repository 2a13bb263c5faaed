"""The work on `data.text` that needs no GPU: splitting and normalizing it, and writing the phonemes to be spoken."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from speechlm.data.corpus import lot
from speechlm.data.manifest import Row, read_manifest
from speechlm.data.overlap import sharing_text
from speechlm.data.token_sets import TokenSet
from speechlm.data.tokenizing import Tokenizing
from speechlm.errors import InputError
from speechlm.model import PROFILES
from speechlm.text.profiles import Profiles
from speechlm.training.cluster import Cluster
from speechlm.training.journal import log
from speechlm.training.project import Project
from speechlm.training.stages.script import write_script

_MOST_HELD_OUT = 0.002  # of the rows
_PROFILE_SIDES = 60_000


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    cluster.on_first(lambda: _prepare(project, folder))


def _prepare(project: Project, folder: Path) -> None:
    data, scored, counts = project.config.data, sharing_text(project.corpus.scored()), Counter[str]()

    def training(manifest: Path, held_out: list[Row]) -> Iterator[Row]:
        for row in read_manifest(manifest):
            if row.audio or row.target_audio:
                raise InputError(f"{row.where} has audio, so its manifest belongs in data.train, not in data.text")
            if scored(row):
                counts["scored"] += 1
            elif lot(row) < min(data.held_out, _MOST_HELD_OUT) * 2**64:
                held_out.append(row)
            else:
                yield row

    for number, manifest in enumerate(data.text):
        held_out: list[Row] = []
        Tokenizing(None).write(training(manifest, held_out), folder / f"train-{number}")
        Tokenizing(None).write(held_out, folder / f"validation-{number}")
    sets = {split: TokenSet(sorted(folder.glob(f"{split}-*")), None) for split in ("train", "validation")}
    tokens = sets["train"]
    log.info("text: %d rows, and %d left out for sharing text with scored rows", len(tokens) // 2, counts["scored"])
    sides = (tokens[index] for index in range(0, len(tokens), len(tokens) // _PROFILE_SIDES | 1))
    Profiles.of((s.language, s.text) for s in sides if s.language and s.text).write(folder / PROFILES, indent=None)
    for split in sets if project.synthesizer else ():
        write_script(project, split, sets[split])
