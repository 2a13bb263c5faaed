"""A Llama-like decoder written out as one ONNX Runtime graph with 8-bit matrices.

The new positions of all rows go through the matrix products packed end to end, so padding costs nothing there.
Only attention sees them as rows: `to_rows` and `to_packed` index one layout from the other.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from speechlm.decoder.vocabulary import Ids, Kind

_RUNTIME = "com.microsoft"
_BLOCK = 64  # weights, and activations, that share a scale
_ALIGNMENT = 1 << 16  # lets the runtime map each tensor instead of reading it
_MOST_POSITIONS = 8192


class _Writer:
    def __init__(self, weights: BinaryIO) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._weights = weights

    def constant(self, tensor: Tensor) -> str:
        array = tensor.detach().contiguous().numpy()
        proto = onnx.numpy_helper.from_array(array, f"constant{len(self.constants)}")
        if array.nbytes >= _ALIGNMENT:
            offset = self._weights.seek(-self._weights.tell() % _ALIGNMENT, 1)
            self._weights.write(proto.raw_data)
            onnx.external_data_helper.set_external_data(proto, "weights.bin", offset, array.nbytes)
            proto.ClearField("raw_data")
        self.constants.append(proto)
        return proto.name

    def node(self, op: str, *inputs: str, outputs: Sequence[str] = (), domain: str = _RUNTIME, **options: Any) -> str:
        outputs = outputs or [f"value{len(self.nodes)}"]
        self.nodes.append(helper.make_node(op, inputs, outputs, name=outputs[0], domain=domain, **options))
        return outputs[0]

    def gather(self, x: str, indexes: str) -> str:
        return self.node("Gather", x, indexes, domain="")

    def product(self, x: str, weight: Tensor, bias: Tensor | None = None, outputs: Sequence[str] = ()) -> str:
        height, width = weight.shape
        blocks = torch.nn.functional.pad(weight, (0, -width % _BLOCK)).view(height, -1, _BLOCK)
        scales = (blocks.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-20)
        steps = ((blocks / scales).round() + 128).to(torch.uint8)
        inputs = [x, self.constant(steps), self.constant(scales[..., 0])]
        if bias is not None:
            inputs += ["", "", self.constant(bias)]
        # Accuracy level 4 quantizes activations too, block by block within each position.
        options = {"K": width, "N": height, "bits": 8, "block_size": _BLOCK, "accuracy_level": 4}
        return self.node("MatMulNBits", *inputs, outputs=outputs, **options)  # type: ignore[arg-type]

    def linear(self, x: str, *layers: Any) -> str:
        """Several linear layers on the same input as one product."""
        bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
        return self.product(x, torch.cat([layer.weight for layer in layers]), bias)

    def add_and_norm(self, change: str, residual: str, norm: Any) -> tuple[str, str]:
        normed, total = f"normed{len(self.nodes)}", f"residual{len(self.nodes)}"
        inputs = (change, residual, self.constant(norm.weight))
        outputs = [normed, "", "", total]
        self.node("SkipSimplifiedLayerNormalization", *inputs, outputs=outputs, epsilon=norm.variance_epsilon)
        return normed, total

    def norm(self, x: str, norm: Any) -> str:
        inputs = (x, self.constant(norm.weight))
        return self.node("SimplifiedLayerNormalization", *inputs, domain="", axis=-1, epsilon=norm.variance_epsilon)


def _projections(writer: _Writer, x: str, attention: Any) -> str:
    """Queries, keys and values side by side."""
    if not hasattr(attention, "q_norm"):
        return writer.linear(x, attention.q_proj, attention.k_proj, attention.v_proj)
    by_head, flat = (writer.constant(torch.tensor(shape)) for shape in ([0, -1, attention.head_dim], [0, -1]))
    parts = []
    for layer, norm in ((attention.q_proj, attention.q_norm), (attention.k_proj, attention.k_norm)):
        heads = writer.node("Reshape", writer.linear(x, layer), by_head, domain="")
        parts.append(writer.node("Reshape", writer.norm(heads, norm), flat, domain=""))
    return writer.node("Concat", *parts, writer.linear(x, attention.v_proj), domain="", axis=-1)


def _attention(writer: _Writer, x: str, attention: Any, rotation: Sequence[str]) -> str:
    index, config = attention.layer_idx, attention.config
    attended = writer.node(
        "GroupQueryAttention",
        writer.gather(_projections(writer, x, attention), "to_rows"),
        *["", "", f"keys{index}", f"values{index}", "last_positions", "room", *rotation, *[""] * 7, "counts"],
        outputs=[f"attention{index}", f"new_keys{index}", f"new_values{index}"],
        num_heads=config.num_attention_heads,
        kv_num_heads=config.num_key_value_heads,
        scale=attention.scaling,
        do_rotary=1,
    )
    return writer.linear(writer.node("GatherND", attended, "to_packed", domain=""), attention.o_proj)


def _feed_forward(writer: _Writer, x: str, mlp: Any) -> str:
    both = writer.linear(x, mlp.gate_proj, mlp.up_proj)
    gate, up = f"{both}_gate", f"{both}_up"
    writer.node("Split", both, outputs=[gate, up], domain="", axis=-1, num_outputs=2)
    silu = writer.node("QuickGelu", gate, alpha=1.0)
    return writer.linear(writer.node("Mul", silu, up, domain=""), mlp.down_proj)


@torch.no_grad()
def write_graph(network: Any, heads: dict[Kind, Ids], folder: Path) -> None:
    config, body = network.config, network.model
    positions = torch.arange(min(config.max_position_embeddings, _MOST_POSITIONS))[None]
    with (folder / "weights.bin").open("wb") as weights:
        writer = _Writer(weights)
        rotation = [writer.constant(table[0].chunk(2, -1)[0]) for table in body.rotary_emb(torch.zeros(1), positions)]
        residual, x = "embeddings", writer.norm("embeddings", body.layers[0].input_layernorm)
        next_norms = [*(layer.input_layernorm for layer in body.layers[1:]), body.norm]
        for layer, next_norm in zip(body.layers, next_norms, strict=True):
            change = _attention(writer, x, layer.self_attn, rotation)
            if next_norm is body.norm:  # what follows the last attention matters only where logits are wanted
                change, residual = writer.gather(change, "wanted"), writer.gather(residual, "wanted")
            x, residual = writer.add_and_norm(change, residual, layer.post_attention_layernorm)
            x, residual = writer.add_and_norm(_feed_forward(writer, x, layer.mlp), residual, next_norm)
        for kind, ids in heads.items():  # the head that is not in use is given no rows
            weight = network.get_output_embeddings().weight[torch.tensor(ids)]
            writer.product(writer.gather(x, f"{kind}_rows"), weight, outputs=[f"{kind}_logits"])
    layers, width = len(body.layers), body.layers[0].self_attn.head_dim
    caches = [f"{name}{index}" for index in range(layers) for name in ("keys", "values")]
    inputs = {
        TensorProto.FLOAT: ["embeddings", *caches],
        TensorProto.INT64: ["to_rows", "to_packed", "wanted", *(f"{kind}_rows" for kind in heads)],
        TensorProto.INT32: ["last_positions", "counts", "room"],
    }
    outputs = [*(f"{kind}_logits" for kind in heads), *(f"new_{name}" for name in caches)]
    graph = helper.make_graph(
        writer.nodes,
        "decoder",
        [helper.make_tensor_value_info(name, dtype, None) for dtype, names in inputs.items() for name in names],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        writer.constants,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_RUNTIME, 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "graph.onnx")
    np.save(folder / "embeddings.npy", network.get_input_embeddings().weight.numpy())
    shape = {"layers": layers, "heads": config.num_key_value_heads, "width": width}
    (folder / "cache.json").write_text(json.dumps(shape))


def write_attention_graph(graph: Path, layer: int, path: Path) -> None:
    """A copy of the graph, on the same weights, that also gives one layer's attention."""
    model = onnx.load(graph, load_external_data=False)
    node = next(node for node in model.graph.node if node.name == f"attention{layer}")
    node.attribute.append(helper.make_attribute("qk_output", 2))
    node.output.append("attention_weights")
    model.graph.output.append(helper.make_tensor_value_info("attention_weights", TensorProto.FLOAT, None))
    path.write_bytes(model.SerializeToString())
