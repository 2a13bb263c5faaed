"""Examples laid end to end with no padding, and the indexes that keep them apart."""

import heapq
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from speechlm.data.examples import Example

Item = TypeVar("Item")
Batch = dict[str, Tensor]


def split_evenly(items: Sequence[Item], sizes: Sequence[int], count: int) -> list[list[Item]]:
    """`count` groups of about the same total size. Some are empty if there are too few items."""
    groups: list[list[Item]] = [[] for _ in range(count)]
    totals = [(0, number) for number in range(count)]
    for index in sorted(range(len(items)), key=lambda index: -sizes[index]):
        total, number = heapq.heappop(totals)
        groups[number].append(items[index])
        heapq.heappush(totals, (total + sizes[index], number))
    return groups


def pack(examples: Sequence[Example], tasks: Sequence[str], levels: int) -> Batch:
    """One row, with the examples in order of length so that attention can take neighbours together.

    `ids` is (positions, levels), with -1 for a level that a position lacks. For each kind of target there is where
    it is predicted (`text_at`), what it is (`text_ids`) and its task's number (`text_tasks`).
    `student` and `teacher` pair up text targets, by their place in `text_at`.
    """
    teachers = {example.teacher: example for example in examples if example.teacher}
    ordered = sorted([*examples, *teachers], key=lambda example: example.length)
    lengths = [example.length for example in ordered]
    ids, start = np.full((sum(lengths), levels), -1), 0
    following, kinds, numbers = np.full((3, sum(lengths)), -1)
    ends: dict[Example, int] = {}
    for example, length in zip(ordered, lengths, strict=True):
        ends[example] = end = start + length
        ids[start:end, : example.ids.shape[1]] = example.ids[:-1]
        following[start:end], numbers[start:end] = example.ids[1:, 0], tasks.index(example.task)
        at = start + len(example.prompt) - 1
        for part, is_units in example.parts:
            kinds[at : (at := at + len(part))] = is_units
        start = end
    positions = np.concatenate([np.arange(length) for length in lengths])
    columns: dict[str, Any] = {"ids": ids, "lengths": lengths, "positions": positions}
    for number, kind in enumerate(("text", "units")):
        places = np.flatnonzero(kinds == number)
        columns |= {f"{kind}_at": places, f"{kind}_ids": following[places], f"{kind}_tasks": numbers[places]}
    for name, group in (("student", teachers.values()), ("teacher", teachers)):
        last_parts = [place for one in group for place in range(ends[one] - len(one.parts[-1][0]), ends[one])]
        columns[name] = np.searchsorted(columns["text_at"], last_parts)
    return {name: torch.from_numpy(np.array(values, np.int64)) for name, values in columns.items()}


def padded(arrays: Sequence[np.ndarray]) -> Tensor:
    """Items are made of arrays, since a worker hands over each tensor through a file of its own."""
    table = np.zeros((len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(table, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(table)
