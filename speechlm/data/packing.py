"""Examples laid end to end with no padding, and the indexes that keep them apart."""

import heapq
from collections.abc import Sequence
from typing import TypeVar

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
    ids: list[tuple[int, ...]] = []
    targets: dict[bool, list[tuple[int, int, int]]] = {False: [], True: []}
    last_part: dict[Example, range] = {}
    for example in ordered:
        tokens = list(example.prompt)
        for part, is_units in example.parts:
            start, first = len(ids) + len(tokens) - 1, len(targets[is_units])
            targets[is_units] += [(start + i, token, tasks.index(example.task)) for i, token in enumerate(part)]
            last_part[example] = range(first, first + len(part))
            tokens += part
        ids += [token if isinstance(token, tuple) else (token, *[-1] * (levels - 1)) for token in tokens[:-1]]
    lengths = [example.length for example in ordered]
    columns = {
        "ids": ids,
        "lengths": lengths,
        "positions": np.concatenate([np.arange(length) for length in lengths]),
        "student": [place for student in teachers.values() for place in last_part[student]],
        "teacher": [place for teacher in teachers for place in last_part[teacher]],
    }
    for kind, rows in (("text", targets[False]), ("units", targets[True])):
        columns |= dict(
            zip((f"{kind}_at", f"{kind}_ids", f"{kind}_tasks"), np.array(rows).reshape(-1, 3).T, strict=True)
        )
    return {name: torch.from_numpy(np.array(values, np.int64)) for name, values in columns.items()}
