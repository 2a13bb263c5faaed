"""The decoder step on transformers' layers with a preallocated cache: batched, and a CUDA graph on a GPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AttentionInterface

from speechlm.decoder.backends.contract import Feed, Floats, Output
from speechlm.decoder.backends.graphs import Graphs
from speechlm.decoder.backends.plain import embed
from speechlm.decoder.backends.slots import SlotCache, power_of_two
from speechlm.decoder.vocabulary import Ids, Kind

_LONGEST_GRAPH = 16  # new positions a row; longer steps are prompts, which keep a GPU busy without a graph


@dataclass
class _Slots:
    """What attention needs for one step. transformers passes it down to `_attend` as a keyword."""

    storage: Tensor
    positions: Tensor  # (rows, new)
    mask: Tensor  # (rows, 1, query heads a key head * new, visible positions)
    attention_layer: int | None
    attention: Tensor | None = None


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: Any, **options: Any) -> tuple[Tensor, None]:
    slots: _Slots = options["slots"]
    rows, heads, new, width = query.shape
    keys, values = slots.storage[module.layer_idx, :, :rows, :, : slots.mask.shape[-1]]
    places = slots.positions[:, None, :, None].expand_as(key)
    keys.scatter_(2, places, key)
    values.scatter_(2, places, value)
    # The query heads that share a key head are laid along the query axis, so that keys are never repeated.
    grouped = query.reshape(rows, key.shape[1], -1, width)
    if module.layer_idx == slots.attention_layer:
        scores = (grouped @ keys.mT).float() * options["scaling"] + slots.mask
        slots.attention = scores.softmax(-1).view(rows, heads, new, -1)
    attended = F.scaled_dot_product_attention(grouped, keys, values, slots.mask, scale=options["scaling"])
    return attended.reshape(rows, heads, new, width).transpose(1, 2), None


AttentionInterface.register("speechlm_slots", _attend)


class StaticBackend:
    def __init__(self, network: Any, heads: dict[Kind, Ids], *, graphs: bool) -> None:
        self.network = network
        self.attention_layers: int = network.config.num_hidden_layers
        network.set_attn_implementation("speechlm_slots")
        weight = network.get_output_embeddings().weight.detach()
        self._heads = {kind: weight[torch.tensor(ids)] for kind, ids in heads.items()}
        self._graphs = Graphs(network.device) if graphs else None

    def embed(self, ids: Ids) -> Floats:
        return embed(self.network, ids)

    def cache(self, rows: int, positions: int) -> SlotCache:
        config, width = self.network.config, self.network.model.layers[0].self_attn.head_dim

        def zeros(slots: int, room: int) -> Tensor:
            if self._graphs:  # few shapes, so that few graphs are captured
                slots, room = power_of_two(slots), power_of_two(max(room, 256))
            shape = (config.num_hidden_layers, 2, slots, config.num_key_value_heads, room, width)
            return torch.zeros(shape, dtype=self.network.dtype, device=self.network.device)

        return SlotCache(zeros, rows, positions)

    @torch.no_grad()
    def step(
        self, feeds: dict[int, Feed], cache: SlotCache, kind: Kind, attention_layer: int | None = None
    ) -> dict[int, Output]:
        rows, new = max(feeds) + 1, max(len(feed.embeddings) for feed in feeds.values())
        graphs = self._graphs if new <= _LONGEST_GRAPH and attention_layer is None else None
        if graphs:
            rows, new = power_of_two(rows), power_of_two(new)
        # Padding is written past the end of its row, where nothing looks before it is overwritten.
        starts = np.array((cache.lengths + [0] * rows)[:rows])
        visible = int(starts.max()) + new
        cache.reserve(rows, visible)
        embeddings = np.zeros((rows, new, self.network.config.hidden_size), np.float32)
        for row, feed in feeds.items():
            embeddings[row, : len(feed.embeddings)] = feed.embeddings
            cache.lengths[row] += len(feed.embeddings)
        inputs = (torch.from_numpy(embeddings), torch.from_numpy(starts))
        storage, attention = cache.storage, None
        if graphs:
            # A graph knows its cache by address and shape, so it serves any later cache that is given the same memory.
            key = (storage.data_ptr(), storage.shape, rows, new)
            hidden = graphs.run(key, lambda x, at: self._forward(x, at, storage, storage.shape[4], None)[0], inputs)
        else:
            x, at = (tensor.to(storage.device) for tensor in inputs)
            hidden, attention = self._forward(x, at, storage, visible, attention_layer)
        wanted = {row: slice(len(f.embeddings) - f.outputs, len(f.embeddings)) for row, f in feeds.items()}
        logits = F.linear(torch.cat([hidden[row, span] for row, span in wanted.items()]), self._heads[kind])
        parts = np.split(logits.float().cpu().numpy(), np.cumsum([feed.outputs for feed in feeds.values()])[:-1])
        return {
            row: Output(
                part, None if attention is None else attention[row, :, span, : cache.lengths[row]].cpu().numpy()
            )
            for (row, span), part in zip(wanted.items(), parts, strict=True)
        }

    def _forward(
        self, embeddings: Tensor, starts: Tensor, storage: Tensor, visible: int, attention_layer: int | None
    ) -> tuple[Tensor, Tensor | None]:
        """No shape here depends on a tensor's values, and nothing is read back, so it can be captured."""
        config = self.network.config
        positions = starts[:, None] + torch.arange(embeddings.shape[1], device=starts.device)
        hidden = torch.arange(visible, device=starts.device) > positions[:, None, :, None]
        mask = torch.zeros_like(hidden, dtype=storage.dtype).masked_fill(hidden, -torch.inf)
        mask = mask.repeat(1, 1, config.num_attention_heads // config.num_key_value_heads, 1)
        slots = _Slots(storage, positions, mask, attention_layer)
        body, x = self.network.model, embeddings.to(storage.dtype)
        rotation = body.rotary_emb(x, positions)
        for layer in body.layers:
            x = layer(x, position_embeddings=rotation, slots=slots)
        return body.norm(x), slots.attention
