"""The decoder step on a CPU: one call into ONNX Runtime, which writes the caller's cache in place."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch

from speechlm.decoder.backends import is_llama_like
from speechlm.decoder.backends.contract import Feed, Floats, Output
from speechlm.decoder.backends.slots import SlotCache
from speechlm.decoder.vocabulary import Ids, Kind, Vocabulary
from speechlm.errors import ModelError, cause
from speechlm.progress import report
from speechlm.storage.files import cached, remembered_digest, staged

_GRAPH_VERSION = 1  # raise it whenever `onnx_graph` writes something else


class _BoundCache(SlotCache):
    """Remembers its binding to a session, since binding every layer takes longer than a step."""

    binding: Any = None
    bound_to: tuple[Any, ...] = ()


class QuantizedBackend:
    def __init__(self, folder: Path, heads: dict[Kind, Ids]) -> None:
        self._folder, self._heads = folder, heads
        self._shape = json.loads((folder / "cache.json").read_bytes())
        self.attention_layers: int = self._shape["layers"]
        self._embeddings = np.asarray(np.load(folder / "embeddings.npy", mmap_mode="r"))
        self._sessions: dict[int | None, Any] = {None: _open(folder / "graph.onnx")}

    @classmethod
    def cached(cls, decoder: Path, vocabulary: Vocabulary, load: Callable[[], Any]) -> "QuantizedBackend | None":
        """The backend for a decoder's folder, built the first time. None if the graph cannot express its network."""

        def build(folder: Path) -> None:
            from speechlm.decoder.backends.onnx_graph import write_graph

            network = load()
            # The runtime's attention kernel rotates 16 values at a time.
            if is_llama_like(network.config) and network.model.layers[0].self_attn.head_dim % 16 == 0:
                report("Quantizing the decoder, once")
                write_graph(network, vocabulary.heads, folder)

        folder = cached(f"decoder-{_GRAPH_VERSION}-{remembered_digest(decoder)}", build)
        try:
            return cls(folder, vocabulary.heads) if any(folder.iterdir()) else None
        except Exception as error:  # the runtime's errors share no base class
            raise ModelError(f"the cache {folder} is damaged, so delete it: {cause(error)}") from error

    def embed(self, ids: Ids) -> Floats:
        return self._embeddings[ids]

    def cache(self, rows: int, positions: int) -> _BoundCache:
        shape = self._shape

        def zeros(slots: int, room: int) -> Floats:
            return np.zeros((shape["layers"], 2, slots, shape["heads"], room, shape["width"]), np.float32)

        return _BoundCache(zeros, rows, positions)

    def step(
        self, feeds: dict[int, Feed], cache: _BoundCache, kind: Kind, attention_layer: int | None = None
    ) -> dict[int, Output]:
        active = sorted(feeds)
        rows = active[-1] + 1
        counts = np.zeros(rows, np.int32)
        counts[active] = [len(feeds[row].embeddings) for row in active]
        new, ends = int(counts.max()), counts.cumsum()
        cache.reserve(rows, max(1, *cache.lengths[:rows]) + new)  # the kernel takes an empty row to hold one
        lengths = counts + np.array(cache.lengths[:rows], np.int32)
        real = np.arange(new) < counts[:, None]
        wanted = np.concatenate([np.arange(ends[row] - feeds[row].outputs, ends[row]) for row in active])
        inputs = {
            "embeddings": np.concatenate([feeds[row].embeddings for row in active]),
            "to_rows": ((ends - counts)[:, None] + np.arange(new)) * real,
            "to_packed": np.ascontiguousarray(np.argwhere(real)),
            "wanted": wanted,
            "counts": counts,
            "last_positions": np.maximum(lengths - 1, 0),
            "room": np.array([max(int(lengths.max()), new)], np.int32),
            **{f"{head}_rows": np.arange(len(wanted) * (head == kind)) for head in self._heads},
        }
        outputs = {f"{head}_logits": (len(wanted) * (head == kind), len(ids)) for head, ids in self._heads.items()}
        session = self._session(attention_layer)
        binding = self._binding(session, cache, rows)
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        results = {name: np.empty(shape, np.float32) for name, shape in outputs.items()}
        for name, array in results.items():
            binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
        if attention_layer is not None:
            binding.bind_output("attention_weights")
        session.run_with_iobinding(binding)
        cache.lengths[:rows] = lengths.tolist()
        weights = None if attention_layer is None else binding.get_outputs()[-1].numpy()
        done, first = {}, 0
        for row in active:
            count = feeds[row].outputs
            span = slice(counts[row] - count, counts[row])
            attention = None if weights is None else weights[row, :, span, : lengths[row]].copy()
            done[row] = Output(results[f"{kind}_logits"][first : first + count], attention)
            first += count
        return done

    def _binding(self, session: Any, cache: _BoundCache, rows: int) -> Any:
        key = (id(session), cache.storage.ctypes.data, cache.storage.shape, rows)
        if cache.bound_to != key:
            cache.binding, cache.bound_to = session.io_binding(), key
            for layer, pair in enumerate(cache.storage[:, :, :rows]):
                for name, array in zip((f"keys{layer}", f"values{layer}"), pair, strict=True):
                    memory = ("cpu", 0, np.float32, array.shape, array.ctypes.data)
                    cache.binding.bind_input(name, *memory)
                    cache.binding.bind_output(f"new_{name}", *memory)
        return cache.binding

    def _session(self, attention_layer: int | None) -> Any:
        if attention_layer is not None and attention_layer not in self._sessions:
            from speechlm.decoder.backends.onnx_graph import write_attention_graph

            path = self._folder / f"graph-attention-{attention_layer}.onnx"
            if not path.exists():
                with staged(path) as draft:
                    write_attention_graph(self._folder / "graph.onnx", attention_layer, draft)
            self._sessions[attention_layer] = _open(path)
        return self._sessions[attention_layer]


def _open(graph: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # it is written fused
    options.enable_mem_pattern = False  # a plan is kept for every shape, and every step has a new one
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads would hold up torch's
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
