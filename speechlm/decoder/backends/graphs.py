"""CUDA graphs, captured the first time that each shape is seen."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

_MOST_GRAPHS = 64

Replay = Callable[[], Tensor]


def capture(work: Replay, device: torch.device) -> Replay:
    """`work` runs once before it is recorded, so it must be harmless to repeat."""
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            work()
        torch.cuda.current_stream().wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


class Graphs:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._captured: OrderedDict[Hashable, tuple[list[Tensor], Replay]] = OrderedDict()
        self._lock = threading.Lock()

    def run(self, key: Hashable, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """`function(*inputs)`. The result is overwritten by the next run with the same key."""
        with self._lock:
            if key not in self._captured:
                fixed = [tensor.to(self._device, copy=True) for tensor in inputs]
                self._captured[key] = (fixed, capture(lambda: function(*fixed), self._device))
                if len(self._captured) > _MOST_GRAPHS:
                    self._captured.popitem(last=False)
            self._captured.move_to_end(key)
            buffers, replay = self._captured[key]
            for buffer, tensor in zip(buffers, inputs, strict=True):
                buffer.copy_(tensor)
            return replay()
