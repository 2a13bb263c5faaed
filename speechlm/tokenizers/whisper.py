"""Whisper's encoder, on a clip's own length and on the weights of a transformers folder.

transformers' class insists on 30 s, and importing it takes longer than transcribing a short clip.
"""

import math
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.kernels import attend
from speechlm.storage.hub_module import HubModule
from speechlm.tokenizers.config import ENCODER_RATE, SAMPLE_RATE

_WINDOW, _HOP = 400, 160


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        names = ("q_proj", "k_proj", "v_proj", "out_proj")
        self.self_attn = nn.ModuleDict({name: nn.Linear(width, width, bias=name != "k_proj") for name in names})
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        normed, (*inputs, output) = self.self_attn_layer_norm(x), self.self_attn.values()
        query, key, value = (part(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in inputs)
        x = x + output(attend(query, key, value))
        return x + self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class WhisperEncoder(HubModule):
    fixed = (("activation_function", "gelu"),)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        width, depth, frames = config["d_model"], config["encoder_layers"], config["max_source_positions"]
        self.config = SimpleNamespace(model_type="whisper", hidden_size=width, num_hidden_layers=depth)
        self.most_seconds = frames / ENCODER_RATE
        self.conv1 = nn.Conv1d(config["num_mel_bins"], width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(frames, width)
        shape = (width, config["encoder_attention_heads"], config["encoder_ffn_dim"])
        self.layers = nn.ModuleList(_Layer(*shape) for _ in range(depth))
        self.layer_norm = nn.LayerNorm(width)

    @staticmethod
    def own_name(name: str) -> str | None:
        own = name.rpartition("encoder.")[2]
        return own if own.startswith(("conv", "embed_positions", "layer")) else None

    def forward(self, audio: Tensor, layers: Sequence[int]) -> list[Tensor]:
        mel = _log_mel(audio, self.conv1.in_channels).to(self.conv1.weight.dtype)
        x = F.gelu(self.conv2(F.gelu(self.conv1(mel)))).mT.contiguous()
        x = x + self.embed_positions.weight[: x.shape[1]]
        outputs = {}
        for depth, layer in enumerate(self.layers[: max(layers)], 1):
            x = layer(x)
            if depth in layers:
                outputs[depth] = self.layer_norm(x).float() if depth == len(self.layers) else normalized(x)
        return [outputs[depth] for depth in layers]


def normalized(hidden: Tensor) -> Tensor:
    return F.layer_norm(hidden.float(), hidden.shape[-1:])


def _log_mel(audio: Tensor, bands: int) -> Tensor:
    window = torch.hann_window(_WINDOW, device=audio.device)
    power = torch.stft(audio, _WINDOW, _HOP, window=window, return_complex=True)[..., :-1].abs() ** 2
    mel = (_mel_filters(bands).to(power) @ power).clamp(min=1e-10).log10()
    return (torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8) + 4) / 4


@cache
def _mel_filters(bands: int) -> Tensor:
    """Triangles of equal area on Slaney's scale: 15 even steps up to 1 kHz, and then 27 to each factor of 6.4."""
    mels = torch.linspace(0, 15 + 27 * math.log(SAMPLE_RATE / 2000, 6.4), bands + 2, dtype=torch.float64)
    edges = (1000 * torch.where(mels < 15, mels / 15, 6.4 ** ((mels - 15) / 27)))[:, None]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = torch.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE, dtype=torch.float64)
    return torch.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle)).relu() * 2 / (high - low)
