"""Make a small hub cache of what configs/starter.yaml starts from, for a machine with no network.

python training/offline_cache.py FOLDER        # and there: export HF_HUB_CACHE=FOLDER HF_HUB_OFFLINE=1

Whisper's decoder is left out, and the rest is rounded to half precision, in which Whisper and SmolLM2 are exact.
The names and revisions are the hub's, so a compact model made there loads anywhere.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from safetensors.torch import load_file, save_file

from speechlm.inference.synthesizers import kokoro
from speechlm.storage.hub import TEXT_FILES, WEIGHT_FILES, Source
from speechlm.training.config import RendererStage, TokenizerStage
from speechlm.training.project import DEFAULT_BACKBONE


def copy(source: Source, patterns: list[str]) -> Path:
    snapshot = source.folder(patterns)
    target = Path(sys.argv[1]) / snapshot.relative_to(snapshot.parents[2])
    for path in {path for pattern in patterns for path in snapshot.glob(pattern)}:
        (new := target / path.relative_to(snapshot)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, new)
    (target.parents[1] / "refs").mkdir(exist_ok=True)
    (target.parents[1] / "refs/main").write_text(snapshot.name)
    return target


copy(Source(name=DEFAULT_BACKBONE), [*WEIGHT_FILES, *TEXT_FILES])
for name in (TokenizerStage().encoder, RendererStage().codec):
    path = copy(Source(name=name), list(WEIGHT_FILES)) / "model.safetensors"
    kept = {key: tensor.to(torch.half) for key, tensor in load_file(path).items() if "model.decoder." not in key}
    save_file(kept, path, {"format": "pt"})

path = copy(kokoro.SOURCE, [kokoro.WEIGHTS, "tokenizer.json"]) / kokoro.WEIGHTS
graph = onnx.load(path)
for weight in graph.graph.initializer:
    if (values := onnx.numpy_helper.to_array(weight)).dtype == np.float32 and values.size > 10_000:
        rounded = values.astype(np.float16).astype(np.float32)  # the graph keeps its types, and compresses well
        weight.CopyFrom(onnx.numpy_helper.from_array(rounded, weight.name))
onnx.save(graph, path)
