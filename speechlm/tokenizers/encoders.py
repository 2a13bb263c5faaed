"""Pretrained speech encoders behind one call: clips of equal length to the outputs of chosen layers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from speechlm.errors import ModelError
from speechlm.storage.pretrained import from_pretrained, loading
from speechlm.tokenizers.config import ENCODER_RATE, SAMPLE_RATE

_WAVEFORM_TYPES = ("hubert", "wav2vec2", "wav2vec2-bert", "wavlm")
_HOP = SAMPLE_RATE // ENCODER_RATE


class Encoder(Protocol):
    network: Any
    most_seconds: float

    def __call__(self, audio: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """(clips, samples) at 16 kHz to (clips, frames, width) for each layer, normalized, 50 frames a second."""


def load_network(folder: Path) -> Any:
    from transformers import AutoConfig

    with loading(folder):
        kind = AutoConfig.from_pretrained(folder, trust_remote_code=False).model_type
    if kind == "whisper":
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        return from_pretrained(WhisperEncoder, folder, key_mapping={r"^(model\.)?encoder\.": ""})
    if kind in _WAVEFORM_TYPES:
        from transformers import AutoModel

        return from_pretrained(AutoModel, folder)
    raise ModelError(f"{folder} is a {kind} model; a speech encoder is whisper or {', '.join(_WAVEFORM_TYPES)}")


def adapt(network: Any, layers: Sequence[int]) -> Encoder:
    if max(layers) > (depth := network.config.num_hidden_layers):
        raise ModelError(f"the encoder has {depth} layers, so there is no layer {max(layers)}")
    return Whisper(network) if network.config.model_type == "whisper" else Wav2Vec(network)


def _normalized(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden.float(), hidden.shape[-1:])


class Whisper:
    """Whisper's encoder on the clip's own length. Its `forward` insists on 30 s, so the layers are called here."""

    def __init__(self, network: Any) -> None:
        from transformers.audio_utils import mel_filter_bank

        self.network = network
        self.most_seconds = network.config.max_source_positions / ENCODER_RATE
        filters = mel_filter_bank(201, network.config.num_mel_bins, 0.0, 8000.0, SAMPLE_RATE, "slaney", "slaney")
        self._filters = torch.tensor(filters.T, dtype=torch.float32)

    def __call__(self, audio: Tensor, layers: Sequence[int]) -> list[Tensor]:
        network = self.network
        window = torch.hann_window(400, device=audio.device)
        power = torch.stft(audio, 400, 160, window=window, return_complex=True)[..., :-1].abs() ** 2
        mel = (self._filters.to(audio.device) @ power).clamp(min=1e-10).log10()
        mel = (torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8) + 4) / 4
        x = F.gelu(network.conv2(F.gelu(network.conv1(mel.to(network.dtype))))).mT
        x = x + network.embed_positions.weight[: x.shape[1]]
        outputs = {}
        for depth, layer in enumerate(network.layers[: max(layers)], 1):
            x = layer(x, None)
            if depth in layers:
                outputs[depth] = network.layer_norm(x).float() if depth == len(network.layers) else _normalized(x)
        return [outputs[depth] for depth in layers]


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
                outputs[depth] = _normalized(output[0] if isinstance(output, tuple) else output)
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
