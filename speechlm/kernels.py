"""Faster forms of torch's layers, for networks that will not be trained or saved again."""

import math
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.runtime import Runtime

_USUAL_ROWS = 256  # oneDNN lays a weight out for inputs of about this many
_BLOCK = 64  # inputs that are mixed with each other before they are rounded
_MOST_SCORES = 1 << 22  # of attention at a time, so that they stay in the CPU's cache


def ready(network: Any, runtime: Runtime, dtype: torch.dtype | None = None, *, may_round: bool = False) -> Any:
    """The network on its device and in its number format. If it `may_round`, 8 bits stand in for a missing bf16."""
    dtype = dtype or runtime.dtype
    for module in list(network.modules()) if runtime.packs else ():
        for name, layer in module.named_children():
            if type(layer) is nn.Linear:
                rounds = may_round and dtype == torch.float32 and layer.in_features % _BLOCK == 0
                setattr(module, name, RoundedLinear(layer) if rounds else PackedLinear(layer, dtype))
    return network.requires_grad_(False).to(runtime.device, dtype)


class PackedLinear(nn.Module):
    """torch would lay the weight out anew in every call. It is packed in the first, as some models read it instead."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self._dtype = layer.weight.data.to(dtype), dtype
        self.bias = None if layer.bias is None else layer.bias.data.to(dtype)

    def forward(self, x: Tensor) -> Tensor:
        if not self.weight.is_mkldnn:
            self.weight = torch.ops.mkldnn._reorder_linear_weight(self.weight, _USUAL_ROWS)
        return torch.ops.mkldnn._linear_pointwise(x.to(self._dtype), self.weight, self.bias, "none", [], "")


class RoundedLinear(nn.Module):
    """An 8-bit product, with one scale for each input position and each output.

    Both sides are first turned by a Hadamard matrix. That leaves the product as it was, and spreads the few very large
    inputs, which would otherwise leave the rest two or three bits.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = _turned(layer.weight.data)
        # AVX2 adds each two neighbouring products in 16 bits, which would overflow if their weights passed 127.
        largest = torch.maximum(weight.abs().amax(1), (weight[:, ::2] + weight[:, 1::2]).abs().amax(1))
        self._scales = (largest / 127).clamp(min=1e-20)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._steps = torch.ops.onednn.qlinear_prepack((weight / self._scales[:, None]).round().to(torch.int8), None)
        self._bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.data

    def forward(self, x: Tensor) -> Tensor:
        x = _turned(x)
        step = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).clamp_(min=1e-20) / 127
        rounded = x.div_(step).add_(128.5).to(torch.int32).to(torch.uint8)
        weight = (self._steps, self._scales, self._zeros, None)
        y = torch.ops.onednn.qlinear_pointwise(rounded, 1.0, 128, *weight, 1.0, 0, torch.float32, "none", [], "")
        return torch.addcmul(self._bias, y, step, out=y)


def _turned(x: Tensor) -> Tensor:
    return _hadamard()(x.reshape(-1, _BLOCK)).view(x.shape)


@cache
def _hadamard() -> PackedLinear:
    signs = [[(-1.0) ** (row & column).bit_count() for column in range(_BLOCK)] for row in range(_BLOCK)]
    layer = nn.Linear(_BLOCK, _BLOCK, bias=False, device="meta")
    layer.weight = nn.Parameter(torch.tensor(signs) / math.sqrt(_BLOCK))
    return PackedLinear(layer, torch.float32)


def convolved(x: Tensor, conv: Any) -> Tensor:
    """`conv(x)`, run as on an image of height one: only there do torch's kernels leave the channels last in memory."""
    if torch.is_grad_enabled():  # DDP would warn of the gradient's layout
        return conv(x)
    shape = ([1, *conv.stride], [0, *conv.padding], [1, *conv.dilation], conv.groups)
    image = x.mT.contiguous()[:, None].permute(0, 3, 1, 2)
    return F.conv2d(image, conv.weight[:, :, None], conv.bias, *shape)[:, :, 0]


def attend(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None = None, *, causal: bool = False) -> Tensor:
    """(rows, heads, time, width) each, to (rows, time, heads * width). `visible` is (rows, time), false on padding."""
    mask = None if visible is None else visible[:, None, None]
    if not (query.is_cpu and query.dtype == torch.bfloat16) or causal or torch.is_grad_enabled():
        return F.scaled_dot_product_attention(query, key, value, mask, is_causal=causal).transpose(1, 2).flatten(2)
    # A CPU's fused kernel works in fp32, and takes twice as long as plain products in bf16.
    rows, _, time, width = query.shape
    heads, attended = max(1, _MOST_SCORES // (rows * time * key.shape[2])), []
    for queries, keys, values in zip(*(x.split(heads, 1) for x in (query * width**-0.5, key, value)), strict=True):
        scores = queries @ keys.mT
        scores = scores if mask is None or mask.all() else scores.masked_fill_(~mask, -math.inf)
        attended.append((scores.softmax(-1) @ values).transpose(1, 2))
    return torch.cat(attended, 2).flatten(2)
