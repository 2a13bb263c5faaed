"""Mimi and EnCodec, both through transformers, behind one interface."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.errors import ModelError
from speechlm.kernels import convolved, pack_linears, swap_layers
from speechlm.runtime import Runtime
from speechlm.storage.pretrained import from_pretrained, loading

_PLAIN = Runtime("cpu", "fp32")


def load_network(folder: Path) -> Any:
    import transformers

    with loading(folder):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type == "mimi":
        return from_pretrained(transformers.MimiModel, folder)
    if config.model_type != "encodec":
        raise ModelError(f"{folder} is a {config.model_type} model; a codec is mimi or encodec")
    if config.audio_channels != 1 or config.chunk_length_s or config.normalize:
        raise ModelError(f"{folder} is an EnCodec for stereo music; use a mono one such as facebook/encodec_24khz")
    return from_pretrained(transformers.EncodecModel, folder)


class _CausalConv(nn.Module):
    """One of Mimi's convolutions, with the channels kept last in memory. Its own padding would undo that."""

    def __init__(self, conv: nn.Conv1d | nn.ConvTranspose1d, dtype: torch.dtype) -> None:
        super().__init__()
        self._outputs = conv.out_channels
        self.conv = (_untransposed(conv) if conv.transposed else conv).to(dtype)
        self.conv.weight.data = self.conv.weight.data.mT.contiguous().mT

    def forward(self, x: Tensor) -> Tensor:
        conv, x = self.conv, x.to(self.conv.weight.dtype)
        [stride], [kernel], [dilation] = conv.stride, conv.kernel_size, conv.dilation
        if before := (kernel - 1) * dilation + 1 - stride:
            x = F.pad(x.mT, (0, 0, before, -x.shape[-1] % stride)).mT
        return convolved(x, conv).mT.reshape(len(x), -1, self._outputs).mT


def _untransposed(conv: Any) -> nn.Conv1d:
    """Its kernel is two strides long, so each stride of the output is a product of an input and the one before it."""
    [stride] = conv.stride
    plain = nn.Conv1d(conv.in_channels, stride * conv.out_channels, 2, device="meta")
    weight = conv.weight.unflatten(2, (2, stride)).flip(2)  # (inputs, outputs, earlier or later, place in the stride)
    plain.weight = nn.Parameter(weight.permute(3, 1, 0, 2).flatten(0, 1))
    plain.bias = nn.Parameter(conv.bias.repeat(stride))
    return plain


def _pack_mimi(network: Any, runtime: Runtime, encode_dtype: torch.dtype) -> None:
    from transformers.models.mimi import modeling_mimi as mimi

    def causal(dtype: torch.dtype, layer: Any) -> nn.Module | None:
        return _CausalConv(layer.conv, dtype) if isinstance(layer, mimi.MimiConv1d | mimi.MimiConvTranspose1d) else None

    config = network.config
    if (config.use_causal_conv, config.pad_mode, config.trim_right_ratio) != (True, "constant", 1):
        return
    for name, part in network.requires_grad_(False).named_modules():
        kind = name.rpartition(".")[2]
        dtype = runtime.dtype if kind.startswith("decoder") else encode_dtype
        if isinstance(part, mimi.MimiEncoder | mimi.MimiDecoder):
            swap_layers(part, partial(causal, dtype))
        elif isinstance(part, mimi.MimiTransformerModel):
            pack_linears(part, runtime, dtype)


def _computing_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


class Codec:
    """The first `levels` codebooks of a residual codec. Codes have the shape (clips, frames, levels)."""

    def __init__(self, network: Any, levels: int, runtime: Runtime = _PLAIN, *, exact_codes: bool = True) -> None:
        """`exact_codes` are found in fp32, and so are the same on every device. A voice prompt has no need of that."""
        self.network, self.levels = network, levels
        self._encode_dtype, self._decode_dtype = torch.float32 if exact_codes else runtime.dtype, runtime.dtype
        self.sample_rate: int = network.config.sampling_rate
        self.frame_rate: float = network.config.frame_rate
        self._mimi = network.config.model_type == "mimi"
        if self._mimi and runtime.packs:
            _pack_mimi(network, runtime, self._encode_dtype)
        quantizer = network.quantizer
        stacks = (
            (quantizer.semantic_residual_vector_quantizer, quantizer.acoustic_residual_vector_quantizer)
            if self._mimi
            else (quantizer,)
        )
        layers = [layer for stack in stacks for layer in stack.layers]
        if levels > len(layers):
            raise ModelError(f"the codec has {len(layers)} levels, not {levels}")
        self.codebooks: Tensor = torch.stack([layer.codebook.embed for layer in layers[:levels]])  # (levels, codes, d)

    @torch.no_grad()
    def encode(self, audio: Tensor) -> Tensor:
        """`audio` is (clips, samples)."""
        with _computing_in(self._encode_dtype, audio.device):
            if self._mimi:
                return self.network.encode(audio[:, None], num_quantizers=self.levels).audio_codes.mT
            bandwidth = max(self.network.config.target_bandwidths)
            return self.network.encode(audio[:, None], bandwidth=bandwidth).audio_codes[0, :, : self.levels].mT

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        with _computing_in(self._decode_dtype, codes.device):
            output = self.network.decode(codes.mT) if self._mimi else self.network.decode(codes.mT[None], [None])
        return output.audio_values[:, 0].float()
