"""The half of Kokoro that reads phonemes, and decides their lengths, pitch and energy."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AlbertConfig, AlbertModel

from speechlm.inference.synthesizers.kokoro.layers import Conv, Graph, Linear, Recurrent, StyleBlock, frozen, mask_of


def _albert(graph: Graph) -> nn.Module:
    config = AlbertConfig(vocab_size=178, hidden_size=768, num_attention_heads=12, intermediate_size=2048)
    albert = AlbertModel(config, add_pooling_layer=False)
    state = {name.removeprefix("encoder.bert."): tensor for name, tensor in graph.tensors.items()}
    for name, module in albert.named_modules():
        if isinstance(module, nn.Linear):
            node = "/encoder/bert/" + name.replace(".", "/").replace("/0", ".0")
            state[f"{name}.weight"] = Linear(graph, node).weight
    albert.load_state_dict({name: state[name] for name in albert.state_dict()})
    return albert


class Content(nn.Module):
    """What is said, whoever says it."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        name = "/encoder/text_encoder"
        self.embedding = frozen(graph.weights(f"{name}/embedding/Gather")[0])
        self.convs = nn.ModuleList(Conv(graph, f"{name}/cnn.{i}/cnn.{i}.0") for i in range(3))
        norms = [graph.weights(f"{name}/cnn.{i}/cnn.{i}.1/LayerNormalization") for i in range(3)]
        self.norms = frozen(torch.stack([torch.stack(pair) for pair in norms]))
        self.recurrent = Recurrent(graph, f"{name}/lstm")

    def forward(self, ids: Tensor, lengths: Tensor, mask: Tensor) -> Tensor:
        x = self.embedding[ids]
        for conv, (gain, shift) in zip(self.convs, self.norms, strict=True):
            x = functional.leaky_relu(functional.layer_norm(conv(x * mask), gain.shape, gain, shift), 0.2)
        return self.recurrent(x, lengths)


class Reader(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        name = "/encoder/predictor"
        self.albert, self.narrow, self.content = _albert(graph), Linear(graph, "/encoder/bert_encoder"), Content(graph)
        self.layers = nn.ModuleList(Recurrent(graph, f"{name}/text_encoder/lstms.{i}") for i in (0, 2, 4))
        self.stylings = nn.ModuleList(Linear(graph, f"{name}/text_encoder/lstms.{i}/fc") for i in (1, 3, 5))
        self.timing = Recurrent(graph, f"{name}/lstm")
        self.duration = Linear(graph, f"{name}/duration_proj/linear_layer")

    def forward(self, ids: Tensor, lengths: Tensor, style: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each phoneme: its content, its manner, and how many frames it lasts."""
        mask = mask_of(lengths.to(ids.device), style.new_empty(ids.shape))
        styles = style[:, None].expand(-1, ids.shape[1], -1)
        x = self.narrow(self.albert(ids, attention_mask=mask[..., 0].long()).last_hidden_state)
        for layer, styling in zip(self.layers, self.stylings, strict=True):
            x = layer(torch.cat([x, styles], dim=2), lengths)
            gain, shift = styling(style)[:, None].chunk(2, dim=2)
            x = (1 + gain) * functional.layer_norm(x, x.shape[2:]) + shift
        manner = torch.cat([x, styles], dim=2)
        frames = self.duration(self.timing(manner, lengths)).sigmoid().sum(2).round().clamp(min=1)
        return self.content(ids, lengths, mask), manner, frames.long()


class Curve(nn.Module):
    """Pitch or energy, twice a frame."""

    def __init__(self, graph: Graph, name: str) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(StyleBlock(graph, f"/encoder/{name}.{i}") for i in range(3))
        self.out = Conv(graph, f"/encoder/{name}_proj")

    def forward(self, x: Tensor, style: Tensor, mask: Tensor) -> Tensor:
        fine = mask.repeat_interleave(2, dim=1)
        for block, own in zip(self.blocks, (mask, mask, fine), strict=True):
            x = block(x, style, own)
        return self.out(x) * fine


class Intonation(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.shared, self.pitch, self.energy = (
            Recurrent(graph, "/encoder/shared"),
            Curve(graph, "F0"),
            Curve(graph, "N"),
        )

    def forward(self, manner: Tensor, lengths: Tensor, style: Tensor) -> tuple[Tensor, Tensor]:
        mask = mask_of(lengths.to(manner.device), manner)
        x = self.shared(manner, lengths)
        return self.pitch(x, style, mask), self.energy(x, style, mask)
