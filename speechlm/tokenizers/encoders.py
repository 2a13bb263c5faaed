"""Pretrained speech encoders behind one call: clips of equal length to the outputs of chosen layers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from speechlm.errors import ModelError
from speechlm.storage.pretrained import from_pretrained, model_type
from speechlm.tokenizers.config import ENCODER_RATE, SAMPLE_RATE
from speechlm.tokenizers.whisper import WhisperEncoder, normalized

_WAVEFORM_TYPES = ("hubert", "wav2vec2", "wav2vec2-bert", "wavlm")
_HOP = SAMPLE_RATE // ENCODER_RATE


class Encoder(Protocol):
    most_seconds: float

    def __call__(self, audio: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """(clips, samples) at 16 kHz to (clips, frames, width) for each layer, normalized, 50 frames a second."""


def load_network(folder: Path) -> Any:
    if (kind := model_type(folder)) == "whisper":
        return WhisperEncoder.load(folder)
    if kind in _WAVEFORM_TYPES:
        from transformers import AutoModel

        return from_pretrained(AutoModel, folder)
    raise ModelError(f"{folder} is a {kind} model; a speech encoder is whisper or {', '.join(_WAVEFORM_TYPES)}")


def adapt(network: Any, layers: Sequence[int]) -> Encoder:
    if max(layers) > (depth := network.config.num_hidden_layers):
        raise ModelError(f"the encoder has {depth} layers, so there is no layer {max(layers)}")
    return network if network.config.model_type == "whisper" else Wav2Vec(network)


class _DeepEnough(Exception):
    """Leaves the encoder's `forward` once the deepest wanted layer has run."""


class Wav2Vec:
    """wav2vec 2.0, HuBERT, WavLM and w2v-BERT 2.0."""

    most_seconds = 60.0  # they have no hard limit, but attention grows with the square of the length

    def __init__(self, network: Any) -> None:
        self.network = network

    def __call__(self, audio: Tensor, layers: Sequence[int]) -> list[Tensor]:
        outputs: dict[int, Tensor] = {}

        def keeper(depth: int) -> Any:
            def keep(_module: Any, _inputs: Any, output: Any) -> None:
                outputs[depth] = normalized(output[0] if isinstance(output, tuple) else output)
                if depth == max(layers):
                    raise _DeepEnough

            return keep

        hooks = [self.network.encoder.layers[depth - 1].register_forward_hook(keeper(depth)) for depth in layers]
        try:
            with torch.random.fork_rng(devices=[]):  # LayerDrop draws a number for each layer even when it is off
                self.network(self._inputs(audio).to(self.network.dtype))
        except _DeepEnough:
            pass
        finally:
            for hook in hooks:
                hook.remove()
        return [outputs[depth][:, : audio.shape[1] // _HOP] for depth in layers]

    def _inputs(self, audio: Tensor) -> Tensor:
        # The last window must fit whole, or the clip would come out a frame short.
        audio = F.pad(F.layer_norm(audio, audio.shape[1:], eps=1e-7), (0, _HOP))
        if self.network.config.model_type != "wav2vec2-bert":
            return audio
        from transformers import SeamlessM4TFeatureExtractor

        extract = SeamlessM4TFeatureExtractor()
        features = extract(list(audio.cpu().numpy()), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return features["input_features"].to(audio.device)
