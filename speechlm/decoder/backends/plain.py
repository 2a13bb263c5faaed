"""The decoder step for any architecture: transformers' own forward pass and cache, one row at a time."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from speechlm.decoder.backends.contract import Feed, Floats, Output
from speechlm.decoder.vocabulary import Ids, Kind
from speechlm.errors import ModelError
from speechlm.storage.pretrained import quietly


@torch.no_grad()
def embed(network: Any, ids: Ids) -> Floats:
    return network.get_input_embeddings()(torch.tensor(ids, device=network.device)).float().cpu().numpy()


@dataclass
class _Row:
    history: Tensor | None = None  # every embedding so far, to start again from when `state` cannot be cut
    state: Any = None  # transformers' cache
    seen: int = 0  # positions in `state`

    @property
    def flexible(self) -> bool:
        """Sliding windows cannot go back, and recurrent states go on correctly only one position at a time."""
        from transformers.cache_utils import DynamicLayer

        return all(type(layer) is DynamicLayer for layer in getattr(self.state, "layers", [None]))


class PlainCache:
    def __init__(self, rows: int) -> None:
        self.rows = [_Row() for _ in range(rows)]
        self.lengths = [0] * rows

    def select(self, rows: Sequence[int | None], shared: Sequence[int] | None = None) -> None:
        self.rows = [
            _Row() if old is None else copy.deepcopy(self.rows[old]) if old in rows[:new] else self.rows[old]
            for new, old in enumerate(rows)
        ]
        self.lengths = [0 if old is None else self.lengths[old] for old in rows]

    def cut(self, row: int, length: int) -> None:
        self.lengths[row] = min(self.lengths[row], length)
        kept = self.rows[row]
        if length >= kept.seen:
            return
        if length and kept.flexible:
            kept.state.crop(length - kept.seen)
            kept.seen = length
        else:
            kept.state, kept.seen = None, 0


class PlainBackend:
    def __init__(self, network: Any, heads: dict[Kind, Ids]) -> None:
        self.network, self._heads = network, heads
        config = network.config
        self.attention_layers: int = config.num_hidden_layers if hasattr(config, "num_attention_heads") else 0
        accepted = signature(network.forward).parameters
        self._cache_name = next((name for name in ("cache", "past_key_values") if name in accepted), None)
        self._cuts_logits = "logits_to_keep" in accepted

    def embed(self, ids: Ids) -> Floats:
        return embed(self.network, ids)

    def cache(self, rows: int, positions: int) -> PlainCache:
        return PlainCache(rows)

    @torch.no_grad()
    def step(
        self, feeds: dict[int, Feed], cache: PlainCache, kind: Kind, attention_layer: int | None = None
    ) -> dict[int, Output]:
        with quietly():
            if attention_layer is not None:
                self.network.set_attn_implementation("eager")
            return {row: self._step(feed, cache, row, kind, attention_layer) for row, feed in feeds.items()}

    def _step(self, feed: Feed, cache: PlainCache, index: int, kind: Kind, attention_layer: int | None) -> Output:
        row, network = cache.rows[index], self.network
        new = torch.tensor(feed.embeddings).to(network.device, network.dtype)
        row.history = new if row.history is None else torch.cat([row.history[: cache.lengths[index]], new])
        if len(new) > 1 and not row.flexible:
            row.state, row.seen = None, 0
        options: dict[str, Any] = {self._cache_name: row.state, "use_cache": True} if self._cache_name else {}
        if self._cuts_logits:
            options["logits_to_keep"] = feed.outputs
        if attention_layer is not None:
            options["output_attentions"] = True
        result = network(inputs_embeds=row.history[None, row.seen :], **options)
        cache.lengths[index] = length = len(row.history)
        row.state = result.get(self._cache_name)
        row.seen = 0 if row.state is None else length
        logits = result.logits[0, -feed.outputs :].float().cpu().numpy()[:, self._heads[kind]]
        if attention_layer is None:
            return Output(logits)
        if not result.get("attentions"):
            raise ModelError(f"a {network.config.model_type} decoder has no attention to report")
        weights = result.attentions[attention_layer][0, :, -feed.outputs :].float().cpu()
        return Output(logits, torch.nn.functional.pad(weights, (length - weights.shape[-1], 0)).numpy())
