"""Sorting the rows of blocks into buckets, on the workers, in bounded memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jobs.runtime.blocks import Block, encode_block
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from jobs.runtime.worker import Worker

FAN_OUT = 16  # more would make blocks so small that the job's own process holds them
TASK_BYTES = 16 * 2**20

Keys = NDArray[np.integer]
KeysOf = Callable[[pa.Table], Keys]
_Range = tuple[Keys, list[Block]]


def shuffle(job: Job, blocks: list[Block], keys_of: KeysOf, starts: Keys) -> list[list[Block]]:
    """A bucket for each of the ascending `starts`, with the rows whose key is from there up to the next.

    A bucket's rows keep their order. Each round divides every range of buckets `FAN_OUT` ways.
    """
    ranges = [(starts, blocks)]
    while any(len(starts) > 1 for starts, _ in ranges):
        ranges = _divided(job, ranges, keys_of)
    return [blocks for _, blocks in ranges]


def _divided(job: Job, ranges: list[_Range], keys_of: KeysOf) -> list[_Range]:
    divided: list[_Range] = []
    count = math.ceil(sum(block.nbytes for _, blocks in ranges for block in blocks) / TASK_BYTES)

    def tasks() -> Iterator[
        tuple[list[_Range], Callable[[Worker], tuple[list[tuple[int, int]], list[bytes]]]]
    ]:
        for starts, blocks in ranges:
            if len(starts) == 1:
                divided.append((starts, blocks))
                continue
            parts: list[_Range] = [(some, []) for some in np.array_split(starts, min(FAN_OUT, len(starts)))]
            divided.extend(parts)
            firsts = np.array([some[0] for some, _ in parts])
            for share in packed(((block, 0, block.nbytes) for block in blocks), 0, TASK_BYTES):
                yield parts, functools.partial(_split, share, keys_of, firsts)

    for parts, (sizes, refs) in job.map_to_blocks(tasks(), FAN_OUT, lambda: count):
        for (_, blocks), (rows, nbytes), ref in zip(parts, sizes, refs, strict=False):
            blocks += [Block(ref, rows, nbytes)] if rows else []
    return divided


def _split(
    blocks: list[Block], keys_of: KeysOf, firsts: Keys, _: Worker
) -> tuple[list[tuple[int, int]], list[bytes]]:
    rows = pa.concat_tables(block.read() for block in blocks).combine_chunks()
    numbers = firsts.searchsorted(keys_of(rows), side="right") - 1
    order = numbers.argsort(kind="stable")
    bounds = numbers[order].searchsorted(np.arange(len(firsts) + 1))
    parts = [rows.take(order[start:end]) for start, end in itertools.pairwise(bounds)]
    encoded = [encode_block(part) if len(part) else b"" for part in parts]
    return [(len(part), part.nbytes) for part in parts], encoded + [b""] * (FAN_OUT - len(parts))
