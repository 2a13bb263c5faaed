"""Which optimizer trains which weights, and at what rate."""

import math

import torch
from torch import nn

from speechlm.training.config import Schedule

_FINAL_RATE = 0.05  # of the peak learning rate
_MOST_OBLONG = 8  # a matrix with sides further apart than this is a head or an input


def optimizers_for(module: nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    """Muon is for the inner matrices. Embeddings, heads, convolutions and vectors always go to AdamW."""
    linear = [layer.weight for layer in module.modules() if isinstance(layer, nn.Linear)]
    inner = {p for p in linear if schedule.optimizer == "muon" and max(p.shape) <= _MOST_OBLONG * min(p.shape)}
    inner -= {layer.weight for layer in module.modules() if isinstance(layer, nn.Embedding)}
    trained, rate = [p for p in module.parameters() if p.requires_grad], schedule.learning_rate
    groups = [
        {"params": [p for p in trained if p.dim() > 1 and p not in inner], "weight_decay": schedule.weight_decay},
        {"params": [p for p in trained if p.dim() <= 1], "weight_decay": 0.0},
    ]
    adamw = torch.optim.AdamW([group for group in groups if group["params"]], rate, (0.9, 0.95), fused=True)
    if not (matrices := [p for p in trained if p in inner]):
        return [adamw]
    return [adamw, torch.optim.Muon(matrices, rate, schedule.weight_decay, adjust_lr_fn="match_rms_adamw")]


def learning_rate(schedule: Schedule, step: int, done: float) -> float:
    """After `step` steps, which are the share `done` of the run."""
    # Warmup counts the step under way, which would otherwise have a rate of zero.
    ahead = done * (step + 1) / step if step else 1 / (schedule.steps or 1000)
    warm = min(1, ahead / schedule.warmup) if schedule.warmup else 1
    return warm * (1 - (1 - _FINAL_RATE) * math.sin(done * math.pi / 2) ** 2) * schedule.learning_rate
