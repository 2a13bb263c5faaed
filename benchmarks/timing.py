"""Timing a call, and printing a table."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

Value = TypeVar("Value")


def timed(work: Callable[..., Value], *arguments: Any) -> tuple[float, Value]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def print_table(title: str, rows: Iterator[Sequence[str]]) -> None:
    """As Markdown, each row as soon as it is measured. The first is the header."""
    header = next(rows)
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
