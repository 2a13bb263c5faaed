"""Mimi and EnCodec behind one interface."""

from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from speechlm.errors import ModelError
from speechlm.kernels import ready
from speechlm.renderer.mimi import Mimi
from speechlm.runtime import Runtime
from speechlm.storage.pretrained import from_pretrained, loading, model_type


class Codec(Protocol):
    """The first `levels` codebooks of a residual codec. Codes have the shape (clips, frames, levels)."""

    levels: int
    sample_rate: int
    frame_rate: float
    codebooks: Tensor  # (levels, codes, width)

    def encode(self, audio: Tensor) -> Tensor:
        """`audio` is (clips, samples)."""

    def decode(self, codes: Tensor) -> Tensor: ...


def load_network(folder: Path) -> Any:
    if (kind := model_type(folder)) == "mimi":
        return Mimi.load(folder)
    if kind != "encodec":
        raise ModelError(f"{folder} is a {kind} model; a codec is mimi or encodec")
    import transformers

    with loading(folder):
        config = transformers.EncodecConfig.from_pretrained(folder)
    if config.chunk_length_s or config.normalize or config.audio_channels > 1:
        raise ModelError(f"{folder} is an EnCodec for stereo music; use a mono one such as facebook/encodec_24khz")
    return from_pretrained(transformers.EncodecModel, folder)


def adapt(network: Any, levels: int, runtime: Runtime, *, exact_codes: bool = True) -> Codec:
    """`exact_codes` are found in fp32, and so are the same on every device. A voice prompt has no need of that."""
    if levels > (most := network.levels if isinstance(network, Mimi) else len(network.quantizer.layers)):
        raise ModelError(f"the codec has {most} levels, not {levels}")
    if isinstance(network, Mimi):
        return _Mimi(network, levels, runtime, torch.float32 if exact_codes else runtime.dtype)
    return _Encodec(network.to(runtime.device), levels, runtime.dtype)


class _Mimi:
    """Each half is made ready at first use, since TTS may never encode, and tokenizing never decodes."""

    def __init__(self, network: Mimi, levels: int, runtime: Runtime, encode_dtype: torch.dtype) -> None:
        self._network, self._runtime, self._encode_dtype = network, runtime, encode_dtype
        self.levels, self.sample_rate, self.frame_rate = levels, network.sample_rate, network.frame_rate
        network.quantizer.to(runtime.device)
        self.codebooks = network.codebooks(levels)

    @cached_property
    def _encoder(self) -> nn.Module:
        return ready(self._network.encoding(), self._runtime, self._encode_dtype)

    @cached_property
    def _decoder(self) -> nn.Module:
        return ready(self._network.decoding(), self._runtime)

    @torch.no_grad()
    def encode(self, audio: Tensor) -> Tensor:
        return self._network.codes(self._encoder(audio[..., None].to(self._encode_dtype)).float(), self.codebooks)

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        return self._decoder(self._network.latent(codes, self.codebooks).to(self._runtime.dtype))[..., 0].float()


class _Encodec:
    def __init__(self, network: Any, levels: int, decode_dtype: torch.dtype) -> None:
        self._network, self._dtype, config = network, decode_dtype, network.config
        self.levels, self.sample_rate, self.frame_rate = levels, config.sampling_rate, config.frame_rate
        self.codebooks = torch.stack([layer.codebook.embed for layer in network.quantizer.layers[:levels]])

    @torch.no_grad()
    def encode(self, audio: Tensor) -> Tensor:
        bandwidth = max(self._network.config.target_bandwidths)
        return self._network.encode(audio[:, None], bandwidth=bandwidth).audio_codes[0, :, : self.levels].mT

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        with torch.autocast(codes.device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self._network.decode(codes.mT[None], [None]).audio_values[:, 0].float()
