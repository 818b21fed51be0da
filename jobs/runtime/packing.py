"""Cutting a stream into batches of bounded size."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def batched(items: Iterable[Item], count: int) -> Iterator[list[Item]]:
    return packed(((item, 1, 0) for item in items), count, 0)


def packed(items: Iterable[tuple[Item, int, int]], max_count: int, max_size: int) -> Iterator[list[Item]]:
    """Groups consecutive `(item, count, size)`, as many as fit. An item that is too large goes alone."""
    batch: list[Item] = []
    count = size = 0
    for item, more_count, more_size in items:
        count, size = count + more_count, size + more_size
        if batch and (count > max_count or size > max_size):
            yield batch
            batch, count, size = [], more_count, more_size
        batch.append(item)
    if batch:
        yield batch
