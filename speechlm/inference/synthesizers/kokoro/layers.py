"""Kokoro's layers, with their weights and shapes read from its ONNX file by node name.

Activations are [batch, time, channels]. A mask is [batch, time, 1], and keeps padding from reaching real positions.
"""

from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional


class Graph:
    def __init__(self, path: Path) -> None:
        graph = onnx.load(path).graph
        self.nodes = {node.name: node for node in graph.node}
        self.tensors = {item.name: torch.tensor(onnx.numpy_helper.to_array(item)) for item in graph.initializer}

    def weights(self, node: str) -> list[Tensor]:
        return [self.tensors[name] for name in self.nodes[node].input if name in self.tensors]

    def attributes(self, node: str) -> dict[str, list[int]]:
        return {item.name: list(item.ints) or [item.i] for item in self.nodes[node].attribute}


def frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor, requires_grad=False)


def mask_of(lengths: Tensor, like: Tensor) -> Tensor:
    return (torch.arange(like.shape[1], device=like.device) < lengths[:, None])[..., None].to(like.dtype)


class Linear(nn.Module):
    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__()
        if f"{name}/Gemm" in graph.nodes:
            weight, bias = graph.weights(f"{name}/Gemm")
        else:
            weight, bias = graph.weights(f"{name}/MatMul")[0].T.contiguous(), graph.weights(f"{name}/Add")[0]
        self.weight, self.bias = frozen(weight), frozen(bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Conv(nn.Module):
    """Run as a channels-last image of height one, which is the layout of the fast kernels on CPU and GPU alike."""

    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__()
        self.transposed = f"{name}/ConvTranspose" in graph.nodes
        node = f"{name}/ConvTranspose" if self.transposed else f"{name}/Conv"
        (weight, *bias), given = graph.weights(node), graph.attributes(node)
        self.weight = frozen(weight[:, :, None].contiguous(memory_format=torch.channels_last))
        self.bias = frozen(bias[0]) if bias else None
        self.stride, self.dilation = [1, *given["strides"]], [1, *given["dilations"]]
        self.padding, self.extra = [0, given["pads"][0]], [0, *given.get("output_padding", [0])]
        self.groups = given["group"][0]

    def forward(self, x: Tensor) -> Tensor:
        image = x.contiguous()[:, None].permute(0, 3, 1, 2)
        shape = (self.stride, self.padding, self.dilation, self.transposed, self.extra, self.groups)
        return torch.convolution(image, self.weight, self.bias, *shape)[:, :, 0].transpose(1, 2)


class Recurrent(nn.Module):
    """A bidirectional LSTM."""

    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__()
        inputs, hidden, biases = graph.weights(f"{name}/LSTM")[:3]
        self.lstm = nn.LSTM(inputs.shape[2], hidden.shape[2], batch_first=True, bidirectional=True, device="meta")
        kinds = {"weight_ih": inputs, "weight_hh": hidden}
        kinds["bias_ih"], kinds["bias_hh"] = biases.chunk(2, dim=1)
        state = {
            f"{kind}_l0{suffix}": both[way].unflatten(0, (4, -1))[[0, 2, 3, 1]].flatten(0, 1)  # ONNX's gates are iofc
            for kind, both in kinds.items()
            for way, suffix in enumerate(("", "_reverse"))
        }
        self.lstm.load_state_dict(state, assign=True)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """`lengths` is on the CPU, longest first."""
        packed = self.lstm(nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True))[0]
        return nn.utils.rnn.pad_packed_sequence(packed, batch_first=True, total_length=x.shape[1])[0]


class StyleNorm(nn.Module):
    """Each channel normalized over time, then scaled and shifted as the style says."""

    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__()
        self.project = Linear(graph, f"{name}/fc")

    def forward(self, x: Tensor, style: Tensor, mask: Tensor) -> Tensor:
        gain, shift = self.project(style)[:, None].chunk(2, dim=2)
        count = mask.sum(1, keepdim=True, dtype=torch.float32)
        centred = x * mask
        centred.addcmul_((centred.sum(1, keepdim=True) / count).to(x.dtype), mask, value=-1)
        scale = (1 + gain.float()) * torch.rsqrt((centred * centred).sum(1, keepdim=True) / count + 1e-5)
        return torch.addcmul(shift, centred, scale.to(x.dtype), out=centred)


class StyleBlock(nn.Module):
    """A residual block at the frame rate. One with a `pool` doubles that rate."""

    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__()
        self.norm1, self.norm2 = StyleNorm(graph, f"{name}/norm1"), StyleNorm(graph, f"{name}/norm2")
        self.conv1, self.conv2 = Conv(graph, f"{name}/conv1"), Conv(graph, f"{name}/conv2")
        self.pool = Conv(graph, f"{name}/pool") if f"{name}/pool/ConvTranspose" in graph.nodes else None
        self.skip = Conv(graph, f"{name}/conv1x1") if f"{name}/conv1x1/Conv" in graph.nodes else nn.Identity()

    def forward(self, x: Tensor, style: Tensor, mask: Tensor) -> Tensor:
        y = functional.leaky_relu(self.norm1(x, style, mask), 0.2) * mask
        x = self.skip(x)
        if self.pool:
            x, mask = x.repeat_interleave(2, dim=1), mask.repeat_interleave(2, dim=1)
            y = self.pool(y) * mask
        y = functional.leaky_relu(self.norm2(self.conv1(y), style, mask), 0.2) * mask
        return (x + self.conv2(y)) * 0.5**0.5
