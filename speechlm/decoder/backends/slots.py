"""A preallocated key-value cache whose rows have their own lengths, in a NumPy array or a torch tensor."""

from collections.abc import Callable, Sequence
from typing import Any


def power_of_two(count: int) -> int:
    return 1 << max(0, count - 1).bit_length()


class SlotCache:
    """`storage` is (layers, 2, slots, heads, positions, head width); row i lives in slot i."""

    def __init__(self, zeros: Callable[[int, int], Any], rows: int, positions: int) -> None:
        self._zeros = zeros  # (slots, positions) to storage, which it may make larger
        self.storage = zeros(rows, positions)
        self.lengths = [0] * rows

    def reserve(self, rows: int, positions: int) -> None:
        slots, room = self.storage.shape[2], self.storage.shape[4]
        if rows > slots or positions > room:
            grown = self._zeros(max(rows, slots), room if positions <= room else max(positions, room * 3 // 2))
            for row, length in enumerate(self.lengths):
                grown[:, :, row, :, :length] = self.storage[:, :, row, :, :length]
            self.storage = grown

    def select(self, rows: Sequence[int | None], shared: Sequence[int] | None = None) -> None:
        self.reserve(len(rows), 0)
        moves = {new: old for new, old in enumerate(rows) if old is not None and old != new}
        copies = []
        for new, old in moves.items():
            span = slice(shared[new] if shared else 0, self.lengths[old])
            values = self.storage[:, :, old, :, span]
            copies.append((new, span, values * 1 if old in moves else values))  # a copy, if its slot is overwritten
        for new, span, values in copies:
            self.storage[:, :, new, :, span] = values
        self.lengths = [0 if old is None else self.lengths[old] for old in rows]

    def cut(self, row: int, length: int) -> None:
        self.lengths[row] = min(self.lengths[row], length)
