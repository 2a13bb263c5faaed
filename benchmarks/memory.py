"""Peak memory of fitting a tokenizer and of tokenizing, on a corpus and on ten times that corpus.

python benchmarks/memory.py configs/quickstart.yaml [key=value ...]
"""

import sys
import tempfile
from pathlib import Path

from interfaces import SPEECHLM, command

from speechlm.data.manifest import read_manifest, write_manifest
from speechlm.storage.yaml_settings import read_settings
from speechlm.training.config import Config

path, *overrides = sys.argv[1:]
rows = [row for manifest in read_settings(Config, path, overrides).data.train for row in read_manifest(manifest)]
for times in (1, 10):
    with tempfile.TemporaryDirectory() as folder:
        write_manifest(rows * times, manifest := Path(folder) / "train.jsonl")
        for stage in ("tokenizer", "tokens"):
            changes = [*overrides, f"output={folder}", f"data.train={manifest}"]
            _, usage = command(*SPEECHLM, "train", path, *changes, "--stage", stage, "--quiet")
            print(f"{len(rows) * times} rows, {stage}: {usage.ru_maxrss / 1024:.0f} MB", flush=True)
