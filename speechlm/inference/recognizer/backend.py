"""Whisper's decoder as a decoder step, so that the one search serves it too."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from speechlm.decoder.backends.contract import Feed, Floats, Output
from speechlm.decoder.backends.slots import SlotCache
from speechlm.decoder.vocabulary import STOPS, Ids, Kind


class _Cache(SlotCache):
    clips: list[int]  # the one that each row listens to

    def select(self, rows: Sequence[int | None], shared: Sequence[int] | None = None) -> None:
        clips = [self.clips[row or 0] for row in rows]
        if shared:  # equal tokens have equal keys only if they were heard in the same clip
            shared = [count * (self.clips[new : new + 1] == [clips[new]]) for new, count in enumerate(shared)]
        super().select(rows, shared)
        self.clips = clips


class _Groups:
    """Packed positions, gathered by the keys that they attend to: their row's, or their clip's."""

    def __init__(self, groups: Tensor) -> None:
        self.span = slice(int(groups.min()), int(groups.max()) + 1)
        self.places = (groups - self.span.start, (groups[:, None] == groups).tril(-1).sum(1))
        self._shape = (self.span.stop - self.span.start, int(self.places[1].max()) + 1)

    def padded(self, packed: Tensor) -> Tensor:
        return packed.new_zeros(*self._shape, *packed.shape[1:]).index_put_(self.places, packed)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
        """`queries` is (positions, heads, width); `keys` and `values` are (groups, heads, time, width)."""
        queries = self.padded(queries * queries.shape[-1] ** -0.5).transpose(1, 2)
        scores = queries @ keys[self.span].mT  # with so few queries, a CPU's fused kernel takes four times as long
        scores = scores if mask is None else scores.where(mask, -math.inf)
        return (scores.softmax(-1) @ values[self.span]).transpose(1, 2)[self.places].flatten(1)


class WhisperBackend:
    """For one batch of clips. Their keys and values are computed once, and shared by every beam and both tasks."""

    attention_layers = 0  # what matters is its attention to the clip, which `attention` gives

    def __init__(self, network: Any, head: Ids, encoded: Tensor) -> None:
        decoder, self._output = network.model.decoder, network.proj_out
        self.decoder, self._head = decoder, torch.tensor(head, device=encoded.device)
        self._weight, self._heads = decoder.embed_tokens.weight, decoder.config.decoder_attention_heads
        self._clips = [
            [self._split(part(encoded)).transpose(1, 2).contiguous() for part in (cross.k_proj, cross.v_proj)]
            for cross in (layer.encoder_attn for layer in decoder.layers)
        ]

    def embed(self, ids: Ids) -> Floats:
        return self._weight[ids.tolist()].float().cpu().numpy()

    def cache(self, rows: int, positions: int) -> _Cache:
        def zeros(slots: int, room: int) -> Tensor:
            width = self._weight.shape[1] // self._heads
            return self._weight.new_zeros(len(self.decoder.layers), 2, slots, self._heads, room, width)

        cache = _Cache(zeros, rows, positions)
        cache.clips = list(range(rows))
        return cache

    def step(
        self, feeds: dict[int, Feed], cache: _Cache, kind: Kind, attention_layer: int | None = None
    ) -> dict[int, Output]:
        states = self._forward({row: feed.embeddings for row, feed in feeds.items()}, cache)[0]
        wanted = [state[-feed.outputs :] for state, feed in zip(states, feeds.values(), strict=True)]
        logits = self._output(torch.cat(wanted)).float()[:, self._head].cpu()
        logits[:, :STOPS] -= math.log(STOPS)  # Whisper's one stop stands in both places, which search adds up
        return {
            row: Output(part.numpy()) for row, part in zip(feeds, logits.split(list(map(len, wanted))), strict=True)
        }

    def first_probabilities(self, start: int) -> Tensor:
        """(clips, all tokens), after the start token. It tells the language, and whether anyone speaks."""
        rows = len(self._clips[0][0])
        states = self._forward(dict.fromkeys(range(rows), self.embed(np.array([start]))), self.cache(rows, 1))[0]
        return self._output(torch.cat(list(states))).float().softmax(-1).cpu()

    def attention(self, texts: dict[int, list[int]], heads: Sequence[Sequence[int]]) -> dict[int, Tensor]:
        """For each clip, given its tokens: the scores (heads, tokens, frames) of the pairs of layer and head."""
        cache = self.cache(max(texts) + 1, max(map(len, texts.values())))
        queries = self._forward({row: self.embed(np.array(tokens)) for row, tokens in texts.items()}, cache)[1]
        scale = queries[0][0].shape[-1] ** -0.5
        return {
            row: torch.stack([queries[at][i][:, h].float() @ self._clips[at][0][row, h].float().T for at, h in heads])
            .mul(scale)
            .cpu()
            for i, row in enumerate(texts)
        }

    def _forward(self, feeds: dict[int, Floats], cache: _Cache) -> tuple[Sequence[Tensor], list[Sequence[Tensor]]]:
        """The last states of each row's new positions, and in each layer their queries to the clip."""
        counts = [len(new) for new in feeds.values()]
        places = [(row, cache.clips[row], cache.lengths[row] + i) for row in feeds for i in range(len(feeds[row]))]
        rows, clips, positions = torch.tensor(places, device=self._weight.device).T
        length = max(position for _, _, position in places) + 1
        cache.reserve(len(cache.lengths), length)
        by_row, by_clip = _Groups(rows), _Groups(clips)
        mask = torch.arange(length, device=rows.device) <= by_row.padded(positions)[:, None, :, None]
        x = torch.tensor(np.concatenate(list(feeds.values()))).to(self._weight)
        x, queries = x + self.decoder.embed_positions.weight[positions], list[Sequence[Tensor]]()
        for layer, stored, heard in zip(self.decoder.layers, cache.storage, self._clips, strict=True):
            own, cross, normed = layer.self_attn, layer.encoder_attn, layer.self_attn_layer_norm(x)
            stored[0, rows, :, positions] = self._split(own.k_proj(normed))
            stored[1, rows, :, positions] = self._split(own.v_proj(normed))
            keys, values = stored[..., :length, :]
            x = x + own.out_proj(by_row.attend(self._split(own.q_proj(normed)), keys, values, mask))
            query = self._split(cross.q_proj(layer.encoder_attn_layer_norm(x)))
            queries.append(query.split(counts))
            x = x + cross.out_proj(by_clip.attend(query, *heard))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        for row, count in zip(feeds, counts, strict=True):
            cache.lengths[row] += count
        return self.decoder.layer_norm(x).split(counts), queries

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self._heads, -1))
