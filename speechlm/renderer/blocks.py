"""The renderer's transformer block: a short convolution, rotary attention and a gated feed-forward layer."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from speechlm.kernels import attend, convolved

_KERNEL = 5


def norm(x: Tensor) -> Tensor:
    # The epsilon is fp32's, which is torch's default there; its default for bf16 is far larger.
    return F.rms_norm(x, x.shape[-1:], eps=torch.finfo(torch.float32).eps)


def rotation(length: int, head_width: int, like: Tensor, base: float = 10000.0) -> Tensor:
    """Cosines and signed sines, of shape (2, length, head_width)."""
    speeds = base ** (-torch.arange(0, head_width, 2, device=like.device) / head_width)
    angles = torch.outer(torch.arange(length, device=like.device), speeds)
    return torch.stack([angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], -1)]).to(like.dtype)


def rotated(x: Tensor, turn: Tensor) -> Tensor:
    return x * turn[0] + x.roll(x.shape[-1] // 2, -1) * turn[1]


@dataclass
class Memory:
    """What a causal block keeps of the frames before, so that it can take one more at a time."""

    tail: Tensor | None = None  # the convolution's last inputs
    keys: Tensor | None = None
    values: Tensor | None = None


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, *, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.conv = nn.Conv1d(width, width, _KERNEL, padding=0 if causal else _KERNEL // 2, groups=width, bias=False)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.gate_up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, turn: Tensor, mask: Tensor | None, memory: Memory | None = None) -> Tensor:
        """`x` is (rows, frames, width), and `turn` comes from `rotation`.

        `mask` (rows, frames) is false on padding; a causal block needs none, since padding comes last.
        """
        memory = memory or Memory()
        near = (norm(x) if mask is None else norm(x) * mask[..., None]).mT
        if self.causal:
            near = F.pad(near, (_KERNEL - 1, 0)) if memory.tail is None else torch.cat([memory.tail, near], -1)
            memory.tail = near[..., 1 - _KERNEL :]
        x = x + convolved(near, self.conv).mT
        qk, v = self.qkv(norm(x)).unflatten(-1, (3 * self.heads, -1)).transpose(1, 2).split(2 * self.heads, 1)
        q, k = rotated(qk, turn).chunk(2, 1)
        if memory.keys is not None and memory.values is not None:
            k, v = torch.cat([memory.keys, k], 2), torch.cat([memory.values, v], 2)
        memory.keys, memory.values = k, v
        x = x + self.attention_out(attend(q, k, v, mask, causal=self.causal and x.shape[1] > 1))
        gate, up = self.gate_up(norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)
