"""The decoder's loss: on outputs only, with logits only where there is a target, and only of the right kind."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from speechlm.data.examples import Example
from speechlm.data.packing import Batch, pack
from speechlm.decoder.backends import is_llama_like
from speechlm.decoder.config import DecoderConfig
from speechlm.decoder.vocabulary import STOPS
from speechlm.errors import OptionError
from speechlm.training.config import DecoderStage
from speechlm.training.learners.contract import Learner

_AGREEMENT = "agreement"
_SPREAD = 1.5  # attention pads examples together while the longest is within this factor of the shortest


def _layout(lengths: list[int], device: torch.device) -> tuple[Tensor, Tensor, list[tuple[int, int]]]:
    """From packed positions to padded groups of like length, and back; and each group's examples and length."""
    groups: list[list[int]] = []
    for length in lengths:
        if not groups or length > _SPREAD * max(groups[-1][0], 32):
            groups.append([])
        groups[-1].append(length)
    widths = torch.tensor([group[-1] for group in groups for _ in group])
    sizes = torch.tensor(lengths)
    offsets = torch.cat([torch.arange(int(width)) for width in widths])
    real = offsets < sizes.repeat_interleave(widths)
    spread = ((sizes.cumsum(0) - sizes).repeat_interleave(widths) + offsets) * real
    return spread.to(device), real.nonzero()[:, 0].to(device), [(len(group), group[-1]) for group in groups]


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: Any, **options: Any) -> tuple[Tensor, None]:
    """Each example attends to itself alone. Padding comes last, so causal attention needs no mask to skip it."""
    spread, gather, groups = options["layout"]
    sizes = [count * length for count, length in groups]
    pieces = [x[0].transpose(0, 1).to(value.dtype).index_select(0, spread).split(sizes) for x in (query, key, value)]
    outputs = []
    for shape, *group in zip(groups, *pieces, strict=True):
        q, k, v = (x.unflatten(0, shape).transpose(1, 2) for x in group)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=options["scaling"], enable_gqa=True)
        outputs.append(attended.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).index_select(0, gather)[None], None


AttentionInterface.register("speechlm_packed", _attend)


class _Heads(nn.Module):
    """The output matrix, cut by kind. It is a module so that ZeRO-3 gathers the matrix for it."""

    def __init__(self, weight: nn.Parameter, config: DecoderConfig) -> None:
        super().__init__()
        self.weight, self.config = weight, config

    def forward(self, text: Tensor, units: Tensor, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
        config = self.config
        words, sounds = self.weight.split([config.first_unit, config.rows - config.first_unit])
        sounds = sounds if offsets is None else sounds + offsets
        stops = torch.stack([words[config.separator], words[config.end]])
        return F.linear(text, words), F.linear(units, torch.cat([stops, sounds[: config.units]]))


class _UnitMap(nn.Module):
    """A learned map from each unit's centroid to a part of its embedding, so that a rare unit learns from its like."""

    def __init__(self, centroids: Tensor, width: int) -> None:
        super().__init__()
        self._points = (centroids / centroids[0].norm(dim=1).mean()).flatten(0, 1)
        self.weight = nn.Parameter(torch.zeros(width, centroids.shape[-1]))

    def forward(self) -> Tensor:
        return F.linear(self._points.to(self.weight), self.weight)


class DecoderLearner(Learner):
    def __init__(
        self, network: Any, config: DecoderConfig, stage: DecoderStage, centroids: Tensor | None = None
    ) -> None:
        """With `centroids`, of shape (levels, units, width), a map of them is added to the units' embeddings."""
        super().__init__()
        self.network, self.config, self.stage = network, config, stage
        self.names = [*dict.fromkeys([*stage.chains, "MT"]), _AGREEMENT]
        self._width = network.get_input_embeddings().weight.shape[1]
        tables = {network.get_input_embeddings().weight, network.get_output_embeddings().weight}
        self._body_size = sum(parameter.numel() for parameter in set(network.parameters()) - tables)
        self._packed, self._tied = is_llama_like(network.config), len(tables) == 1
        if centroids is not None and not self._packed:
            raise OptionError("decoder.unit_embeddings can be mapped only for a Llama-like backbone")
        self.unit_map = None if centroids is None else _UnitMap(centroids[: config.input_levels], self._width)
        if self._packed:
            network.set_attn_implementation("speechlm_packed")
            self.heads = _Heads(network.get_output_embeddings().weight, config)
            # Outside the module tree, where DeepSpeed will not round its frequencies to bf16.
            self._rotary = [copy.deepcopy(network.model.rotary_emb)]
            # Not attention: its groups differ in every batch, and each new list would be compiled again.
            for layer in network.model.layers if stage.training.compile else ():
                for part in (layer.input_layernorm, layer.post_attention_layernorm, layer.mlp):
                    part.compile(dynamic=True)
        elif stage.training.gradient_checkpointing:
            network.gradient_checkpointing_enable({"use_reentrant": False})

    @torch.no_grad()
    def fold_map(self) -> None:
        """Move what the map gives into the network's own embeddings."""
        if self.unit_map:
            self.network.get_input_embeddings().weight[self.config.first_unit :] += self.unit_map()
            self.unit_map = None

    def collate(self, items: Sequence[Example]) -> Batch:
        return pack(items, self.names, self.config.input_levels)

    def _written(self, item: Example) -> tuple[int, int]:
        parts = [*item.parts, *(item.teacher.parts if item.teacher else ())]
        text, units = (sum(len(tokens) for tokens, is_units in parts if is_units == kind) for kind in (False, True))
        return text, units

    def targets(self, item: Example) -> float:
        text, units = self._written(item)
        return text + self.stage.unit_weight * units

    def operations(self, item: Example) -> float:
        text, units = self._written(item)
        return 6 * (
            self._body_size * item.size + self._width * (text * self.config.first_unit + units * self.config.units)
        )

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        ids, config = batch["ids"], self.config
        embeddings = self.network.get_input_embeddings()(ids.clamp(min=0)) * (ids >= 0)[..., None]
        if (offsets := self.unit_map() if self.unit_map else None) is not None:
            rows = (ids - config.first_unit + 1).clamp(min=0)  # after a row of zeros, for text
            embeddings = embeddings + F.embedding(rows, F.pad(offsets.to(embeddings.dtype), (0, 0, 1, 0)), 0)
        if self._packed:
            text, units = self._packed_logits(embeddings.sum(1), batch, offsets if self._tied else None)
        else:
            text, units = self._padded_logits(embeddings.sum(1), batch)
        places = batch["units_ids"] - config.first_unit + STOPS
        places = torch.where(places < STOPS, (batch["units_ids"] == config.end).long(), places)
        text = text.float().log_softmax(-1)
        text_losses = F.nll_loss(text, batch["text_ids"], reduction="none")
        unit_losses = F.cross_entropy(units.float(), places, reduction="none")
        objective = text_losses.sum() + self.stage.unit_weight * unit_losses.sum()
        gaps = text.new_zeros(0)
        if len(batch["student"]):
            teacher = text.detach()[batch["teacher"]]
            gaps = F.kl_div(text[batch["student"]], teacher, reduction="none", log_target=True).sum(-1)
            objective = objective + self.stage.examples.agreement * gaps.sum()
        losses = torch.cat([text_losses, unit_losses, gaps]).detach()
        agreements = torch.full_like(batch["student"], self.names.index(_AGREEMENT))
        tasks, zeros = (
            torch.cat([batch["text_tasks"], batch["units_tasks"], agreements]),
            losses.new_zeros(len(self.names)),
        )
        sums, counts = zeros.index_add(0, tasks, losses), zeros.index_add(0, tasks, torch.ones_like(losses))
        return {"objective": objective, "sums": sums, "counts": counts}

    def _packed_logits(self, embeddings: Tensor, batch: Batch, offsets: Tensor | None) -> tuple[Tensor, Tensor]:
        x, body = embeddings[None], self.network.model
        options = {
            "position_embeddings": self._rotary[0].to(x.device)(x, batch["positions"][None]),
            "layout": _layout(batch["lengths"].tolist(), x.device),
        }
        recompute = self.stage.training.gradient_checkpointing and self.training
        for layer in body.layers:
            x = checkpoint(layer, x, use_reentrant=False, **options) if recompute else layer(x, **options)
        x = body.norm(x[0])
        return self.heads(x[batch["text_at"]], x[batch["units_at"]], offsets)

    def _padded_logits(self, embeddings: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """Any other architecture: a row an example, and its own head, which is shown only the targets' positions."""
        config, lengths = self.config, batch["lengths"]
        at = torch.cat([batch["text_at"], batch["units_at"]])
        rows = torch.arange(len(lengths), device=at.device).repeat_interleave(lengths)[at]
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: (inputs[0][rows, batch["positions"][at]][None],)):
            padded = pad_sequence(list(embeddings.split(lengths.tolist())), batch_first=True)
            logits = self.network(inputs_embeds=padded, use_cache=False).logits[0]
        text, units = logits.split([len(batch["text_at"]), len(batch["units_at"])])
        allowed = [config.separator, config.end, *range(config.first_unit, config.first_unit + config.units)]
        return text[:, : config.first_unit], units[:, allowed]
