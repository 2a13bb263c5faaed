"""Mimi, on the weights of a transformers folder. Everything inside has the shape (clips, time, channels).

Importing transformers' class takes as long as translating a short clip, and its layout slows a CPU's convolutions.
"""

import math
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.kernels import convolved
from speechlm.renderer.blocks import rotated, rotation
from speechlm.storage.hub_module import HubModule

_STACKS = ("semantic_residual_vector_quantizer", "acoustic_residual_vector_quantizer")


class _Conv(nn.Module):
    """It sees only the past."""

    def __init__(self, *shape: int, padding: str = "constant", **options: Any) -> None:
        super().__init__()
        self.conv, self._padding = nn.Conv1d(*shape, **options), padding  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        return _causal(x, self.conv, self._padding)


def _causal(x: Tensor, conv: nn.Conv1d, padding: str = "constant") -> Tensor:
    [stride], [kernel], [dilation] = conv.stride, conv.kernel_size, conv.dilation
    if before := (kernel - 1) * dilation + 1 - stride:
        edges = x[:, [0, -1]] if padding == "replicate" else x.new_zeros(len(x), 2, x.shape[2])
        x = torch.cat([edges[:, [0] * before], x, edges[:, [1] * (-x.shape[1] % stride)]], 1)
    conv.weight.data = conv.weight.data.mT.contiguous().mT  # or it would be laid out so in every call
    return convolved(x.mT, conv).mT


class _Widening(nn.Module):
    """A transposed convolution of two strides: each stride of the output comes from an input and the one before."""

    def __init__(self, inputs: int, outputs: int, stride: int, groups: int = 1, *, bias: bool = True) -> None:
        super().__init__()
        self.conv = nn.ConvTranspose1d(inputs, outputs, 2 * stride, stride, groups=groups, bias=bias)

    @cached_property
    def _plain(self) -> nn.Conv1d:
        """The same as an ordinary convolution, for which the kernels are far better."""
        conv, [stride] = self.conv, self.conv.stride
        plain = nn.Conv1d(conv.in_channels, stride * conv.out_channels, 2, bias=False, device="meta")
        weight = conv.weight.unflatten(2, (2, stride)).flip(2)  # (inputs, outputs, earlier or later, place in a stride)
        plain.weight = nn.Parameter(weight.permute(3, 1, 0, 2).flatten(0, 1))
        plain.bias = None if conv.bias is None else nn.Parameter(conv.bias.repeat(stride))
        return plain

    def forward(self, x: Tensor) -> Tensor:
        if self.conv.groups > 1:
            return self.conv(x.mT).mT[:, : -self.conv.stride[0]]
        return _causal(x, self._plain).reshape(len(x), -1, self.conv.out_channels)


class _Residual(nn.Module):
    def __init__(self, config: Any, width: int, depth: int) -> None:
        super().__init__()
        hidden, dilation = width // config.compress, config.dilation_growth_rate**depth
        first = _Conv(width, hidden, config.residual_kernel_size, dilation=dilation)
        self.block = nn.Sequential(nn.ELU(), first, nn.ELU(inplace=True), _Conv(hidden, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.block(x).add_(x)


def _convolutions(config: Any, *, decodes: bool) -> nn.ModuleDict:
    """From samples to frames, doubling the width at each stride; or back."""
    widths = [config.num_filters << level for level in range(len(config.upsampling_ratios) + 1)]
    stages: list[list[nn.Module]] = []
    for width, stride in zip(widths, config.upsampling_ratios[::-1], strict=False):
        blocks = [_Residual(config, width, depth) for depth in range(config.num_residual_layers)]
        if decodes:
            stages.insert(0, [nn.ELU(inplace=True), _Widening(2 * width, width, stride), *blocks])
        else:
            stages.append([*blocks, nn.ELU(inplace=True), _Conv(width, 2 * width, 2 * stride, stride)])
    ends = (1, widths[0], widths[-1], config.hidden_size)[:: -1 if decodes else 1]
    first, last = _Conv(*ends[:2], config.kernel_size), _Conv(*ends[2:], config.last_kernel_size)
    middle = (layer for stage in stages for layer in stage)
    return nn.ModuleDict({"layers": nn.Sequential(first, *middle, nn.ELU(inplace=True), last)})


class _Layer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, hidden, self.heads = config.hidden_size, config.intermediate_size, config.num_attention_heads
        self.self_attn = nn.ModuleDict({f"{name}_proj": nn.Linear(width, width, bias=False) for name in "qkvo"})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, hidden, False), "fc2": nn.Linear(hidden, width, False)})
        self.input_layernorm, self.post_attention_layernorm = (nn.LayerNorm(width, config.norm_eps) for _ in range(2))
        scales = (nn.ParameterDict({"scale": torch.empty(width)}) for _ in range(2))
        self.self_attn_layer_scale, self.mlp_layer_scale = scales

    def forward(self, x: Tensor, turn: Tensor, visible: Tensor) -> Tensor:
        normed, (*inputs, output) = self.input_layernorm(x), self.self_attn.values()
        query, key, value = (part(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in inputs)
        attended = F.scaled_dot_product_attention(rotated(query, turn), rotated(key, turn), value, visible)
        x = x + output(attended.transpose(1, 2).flatten(2)) * self.self_attn_layer_scale["scale"]
        hidden = F.gelu(self.mlp["fc1"](self.post_attention_layernorm(x)))
        return x + self.mlp["fc2"](hidden) * self.mlp_layer_scale["scale"]


class _Transformer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(config) for _ in range(config.num_hidden_layers))
        self._window, self._head_width = config.sliding_window, config.hidden_size // config.num_attention_heads
        self._base = getattr(config, "rope_parameters", vars(config))["rope_theta"]

    def forward(self, x: Tensor) -> Tensor:
        turn = rotation(x.shape[1], self._head_width, x, self._base)
        visible = x.new_ones(x.shape[1], x.shape[1], dtype=torch.bool).tril().triu(1 - self._window)
        for layer in self.layers:
            x = layer(x, turn, visible)
        return x


class _Stack(nn.Module):
    """Residual codebooks in a space of their own."""

    def __init__(self, config: Any, levels: int) -> None:
        super().__init__()
        size, width = config.codebook_size, config.codebook_dim
        self.input_proj = nn.Conv1d(config.hidden_size, width, 1, bias=False)
        self.output_proj = nn.Conv1d(width, config.hidden_size, 1, bias=False)
        shapes = {"initialized": (1,), "cluster_usage": (size,), "embed_sum": (size, width)}
        books = (nn.ParameterDict({name: torch.empty(shape) for name, shape in shapes.items()}) for _ in range(levels))
        self.layers: Any = nn.ModuleList(nn.ModuleDict({"codebook": book}) for book in books)


class Mimi(HubModule):
    fixed = (
        ("use_causal_conv", True),
        ("pad_mode", "constant"),
        ("trim_right_ratio", 1),
        ("hidden_act", "gelu"),
        ("num_semantic_quantizers", 1),
    )

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        config: Any = SimpleNamespace(**settings)
        width, self.sample_rate = config.hidden_size, config.sampling_rate
        self.levels = settings.get("num_quantizers", 32)
        self.frame_rate = self.sample_rate / math.prod(config.upsampling_ratios) / 2
        self.encoder, self.decoder = _convolutions(config, decodes=False), _convolutions(config, decodes=True)
        self.encoder_transformer, self.decoder_transformer = _Transformer(config), _Transformer(config)
        self.downsample = _Conv(width, width, 4, 2, bias=False, padding="replicate")
        self.upsample = _Widening(width, width, 2, config.upsample_groups, bias=False)
        stacks = _Stack(config, 1), _Stack(config, self.levels - 1)
        self.quantizer: Any = nn.ModuleDict(dict(zip(_STACKS, stacks, strict=True)))

    def encoding(self) -> nn.Module:
        """The layers from (clips, samples, 1) to latent frames."""
        return nn.Sequential(self.encoder["layers"], self.encoder_transformer, self.downsample)

    def decoding(self) -> nn.Module:
        return nn.Sequential(self.upsample, self.decoder_transformer, self.decoder["layers"])

    def codebooks(self, levels: int) -> Tensor:
        books = [layer.codebook for stack in self.quantizer.values() for layer in stack.layers][:levels]
        return torch.stack([book.embed_sum / book.cluster_usage.clamp(min=1e-5)[:, None] for book in books]).detach()

    def codes(self, latent: Tensor, codebooks: Tensor) -> Tensor:
        codes = []
        for stack, books in zip(self.quantizer.values(), (codebooks[:1], codebooks[1:]), strict=True):
            left = latent @ stack.input_proj.weight[..., 0].T
            for book in books:
                codes.append(torch.cdist(left, book).argmin(-1))
                left = left - book[codes[-1]]
        return torch.stack(codes, -1)

    def latent(self, codes: Tensor, codebooks: Tensor) -> Tensor:
        vectors = codebooks[torch.arange(codes.shape[-1], device=codes.device), codes]
        semantic, acoustic = (stack.output_proj.weight[..., 0].T for stack in self.quantizer.values())
        return vectors[:, :, 0] @ semantic + vectors[:, :, 1:].sum(2) @ acoustic
