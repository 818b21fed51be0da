"""Dividing the spool into shares: some scopes of one shard, or a part of one scope, in the order read."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.store.entries import tuples
from jobs.ingest.spool import Spool
from jobs.runtime.blocks import Block
from jobs.runtime.job import Job
from jobs.runtime.packing import packed
from jobs.runtime.shuffle import Keys, shuffle

BUCKET_BYTES = 4 * 2**20  # each share of a bucket reads all of it

SpooledItem = tuple[str, str, bytes]
"""Its scope, its id and the item."""
_Size = tuple[int, int, int]
"""A scope's hash, rows and bytes."""


class Share(NamedTuple):
    blocks: list[Block]
    hashes: list[int]
    """Of its scopes."""
    rows: slice = slice(None)
    """Among those scopes' rows in these blocks."""
    continues: bool = False
    """Whether the share before it has earlier rows of its scope."""

    def items(self) -> list[SpooledItem]:
        """Scope by scope."""
        rows = pa.concat_tables(block.read() for block in self.blocks)
        rows = rows.filter(pc.is_in(rows["hash"], pa.array(self.hashes, pa.int64())))[self.rows]
        rows = rows.sort_by([("hash", "ascending"), ("scope", "ascending")])
        return list(tuples(rows, "scope", "id", "item"))


def shares_of(job: Job, spool: Spool, shards: int, most_rows: int) -> Iterator[Share]:
    """Shard by shard, and in the order in which a compacted one holds its scopes. It empties the spool."""
    keys_of = functools.partial(_keys, shards)
    sizes = spool.scope_sizes()
    order = (keys := keys_of(sizes)).argsort()
    buckets = list(packed(((size, 0, size[2]) for size in tuples(sizes.take(order))), 0, BUCKET_BYTES))
    firsts = np.cumsum([0, *map(len, buckets[:-1])])
    blocks, spool.blocks = spool.blocks, []
    shuffled = shuffle(job, blocks, keys_of, keys[order[firsts]])
    return (
        share
        for scopes, blocks in zip(buckets, shuffled, strict=True)
        for share in _shares(scopes, blocks, shards, most_rows)
    )


def _keys(shards: int, rows: pa.Table) -> Keys:
    """Each scope's own, ordered by its shard and then by its hash."""
    rest, shard = np.divmod(rows["hash"].to_numpy().astype(np.uint64), np.uint64(shards))
    return np.asarray(shard * np.uint64(2**63 // shards + 1) + rest)


def _shares(scopes: list[_Size], blocks: list[Block], shards: int, most_rows: int) -> Iterator[Share]:
    if len(scopes) == 1:  # of any size, so a share reads only some of its blocks
        runs = packed(((block, 0, block.nbytes) for block in blocks), 0, BUCKET_BYTES)
        for number, run in enumerate(runs):
            yield from _parts(run, scopes[0][0], sum(block.rows for block in run), most_rows, number > 0)
        return
    for _, of_shard in itertools.groupby(scopes, lambda scope: scope[0] % shards):
        for some in packed(((scope, scope[1], 0) for scope in of_shard), most_rows, 0):
            if len(some) == 1:
                yield from _parts(blocks, *some[0][:2], most_rows, False)
            else:
                yield Share(blocks, [hash_ for hash_, *_ in some])


def _parts(blocks: list[Block], hash_: int, rows: int, most_rows: int, continues: bool) -> Iterator[Share]:
    for start in range(0, rows, most_rows):
        yield Share(blocks, [hash_], slice(start, start + most_rows), continues or start > 0)
