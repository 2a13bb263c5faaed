"""Mimi and EnCodec, both through transformers, behind one interface."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from speechlm.errors import ModelError
from speechlm.storage.pretrained import from_pretrained, loading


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


class Codec:
    """The first `levels` codebooks of a residual codec. Codes have the shape (clips, frames, levels)."""

    def __init__(self, network: Any, levels: int, decode_dtype: torch.dtype = torch.float32) -> None:
        self.network, self.levels, self._decode_dtype = network, levels, decode_dtype
        self.sample_rate: int = network.config.sampling_rate
        self.frame_rate: float = network.config.frame_rate
        self._mimi = network.config.model_type == "mimi"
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
        if self._mimi:
            return self.network.encode(audio[:, None], num_quantizers=self.levels).audio_codes.mT
        bandwidth = max(self.network.config.target_bandwidths)
        return self.network.encode(audio[:, None], bandwidth=bandwidth).audio_codes[0, :, : self.levels].mT

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        with torch.autocast(codes.device.type, self._decode_dtype, enabled=self._decode_dtype != torch.float32):
            output = self.network.decode(codes.mT) if self._mimi else self.network.decode(codes.mT[None], [None])
        return output.audio_values[:, 0].float()
