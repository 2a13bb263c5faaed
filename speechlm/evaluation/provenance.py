"""The settings of a report: everything that its scores depend on."""

from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from typing import Any

from speechlm.evaluation.metrics import BOOTSTRAP_SEED, RESAMPLES
from speechlm.inference.options import Options

_PACKAGES = ("speechlm", "torch", "transformers", "onnxruntime", "jiwer", "sacrebleu", "Resemblyzer", "speechmos")


def settings(options: Options, **described: Any) -> dict[str, Any]:
    return {
        **described,
        "options": asdict(options),
        "seed": options.seed,
        "bootstrap": {"resamples": RESAMPLES, "seed": BOOTSTRAP_SEED},
        "versions": _versions(),
    }


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
