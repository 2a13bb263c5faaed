"""Putting the parts together as a model folder."""

import shutil
from pathlib import Path
from typing import Any

from speechlm.model import CONFIG, PROFILES, ModelConfig
from speechlm.storage.files import copy_tree, staged
from speechlm.text.profiles import Profiles
from speechlm.training.cluster import Cluster
from speechlm.training.project import FINISHED, Project
from speechlm.training.stages.decoder import LEARNED, Learned

_SHORTEST_LIMIT = 6.0  # seconds; cutting any finer would split most sentences


def run(project: Project, folder: Path, cluster: Cluster) -> None:
    cluster.on_first(lambda: _assemble(project, folder))


def _assemble(project: Project, folder: Path) -> None:
    learned, base = Learned.read(project.folders["decoder"] / LEARNED), project.base
    parts = {name: source for name in ("tokenizer", "decoder", "renderer") if (source := project.part(name))}
    for name, source in parts.items():
        shutil.rmtree(folder / name, ignore_errors=True)
        copy_tree(source, folder / name, link=name in project.folders)
    settings: dict[str, Any] = {"terms": bool(project.config.decoder.examples.terms)}
    tags, profiles = learned.tags, project.corpus.profiles().languages
    if "text" in project.folders:
        profiles |= Profiles.read(project.folders["text"] / PROFILES).languages
    if base and project.continues_decoder:
        # With a new tokenizer, all that the decoder knew of units is void.
        kept = [str(tag) for tag in base.tags if not project.tokenizer_stage or not (tag.hears or tag.speaks)]
        tags, profiles = tuple(dict.fromkeys([*kept, *tags])), profiles | base.profiles.languages
        settings = base.config.model_dump() | {"terms": settings["terms"] or base.config.terms}
    elif learned.longest_seconds:
        longest = max(_SHORTEST_LIMIT, learned.longest_seconds)
        settings |= {"longest_seconds": longest, "segment_seconds": round(0.65 * longest, 1)}
    fingerprints = dict.fromkeys(parts, project.fingerprint or "none")
    ModelConfig.model_validate(settings | {"tags": tags, "fingerprints": fingerprints}).write(folder / CONFIG)
    Profiles(languages=profiles).write(folder / PROFILES, indent=None)


def publish(project: Project) -> Path:
    """Make `model` a copy of this config's model. The one that it replaces is still in its own stage's folder."""
    source, target = project.folders["model"], project.config.output / "model"
    if not target.exists() or (target / FINISHED).read_text() != source.name:
        with staged(target) as draft:
            copy_tree(source, draft, link=True)
            shutil.rmtree(target, ignore_errors=True)
    return target
