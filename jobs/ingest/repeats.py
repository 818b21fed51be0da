"""Rows that share an id: a copy is dropped, a turn that is said again gets its own, and any other is refused."""

import functools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cluster.store.entries import tuples
from jobs.ingest.spool import ID_HASHES, ROW_BITS, Spool
from jobs.runtime.blocks import Block, encode_block
from jobs.runtime.job import Job
from jobs.runtime.shuffle import Keys, shuffle
from jobs.runtime.worker import Worker
from schemas.errors import invalid

BUCKET_BYTES = 64 * 2**20  # of the rows that one task looks for repeated ids in
COPY = 0

_Changes = dict[int, int]
"""By a row's `order`: `COPY`, or how often its turn has then been said."""


class _Place(NamedTuple):
    order: int
    number: int


class _Clash(NamedTuple):
    second: _Place
    first: _Place
    scope: str
    id: str


def settle_repeats(job: Job, spool: Spool) -> int:
    """Returns how many copies were dropped."""
    count = math.ceil(sum(block.nbytes for block in spool.blocks) / BUCKET_BYTES) or 1
    buckets = shuffle(job, spool.blocks, _id_hashes, np.arange(count) * (ID_HASHES // count))
    clashes, by_block = list[_Clash](), defaultdict[int, _Changes](dict)
    for _, found in job.map((None, functools.partial(_repeats, blocks)) for blocks in buckets if blocks):
        if isinstance(found, _Clash):
            clashes.append(found)
            continue
        for order, change in found.items():
            by_block[order >> ROW_BITS][order] = change
    if clashes:
        clash = min(clashes)
        second, first = (spool.start_of(order)._replace(number=number) for order, number in clash[:2])
        raise second.refusal(
            invalid(["id"], f"{clash.id!r} is already in scope {clash.scope!r}, from {first}")
        )
    before = spool.rows
    tasks = (
        (index, functools.partial(_changed, spool.blocks[index], own)) for index, own in by_block.items()
    )
    for index, (rows, (ref,)) in job.map_to_blocks(tasks, 1, lambda: 0):
        spool.rows -= spool.blocks[index].rows - rows
        spool.blocks[index] = spool.blocks[index]._replace(ref=ref, rows=rows)
    return before - spool.rows


def _id_hashes(rows: pa.Table) -> Keys:
    return np.asarray(rows["id_hash"])


def _repeats(blocks: list[Block], _: Worker) -> _Changes | _Clash:
    rows = pa.concat_tables(block.read().drop_columns("item") for block in blocks)
    # Only rows that share their hash can share their id, and those are few.
    hashes, counts = np.unique(_id_hashes(rows), return_counts=True)
    rows = rows.filter(pc.is_in(rows["id_hash"], pa.array(hashes[counts > 1])))
    firsts: dict[tuple[str, str, int], tuple[_Place, int | None]] = {}
    # Counted in each file, so that two files which overlap still give each turn once.
    turns, changes = Counter[tuple[str, str, str]](), _Changes()
    for scope, id_, digest, file, *place in tuples(
        rows, "scope", "id", "digest", "turn_in", "order", "number"
    ):
        here = _Place(*place)
        if file is not None:
            turns[scope, id_, file] += 1
        times_said = turns.get((scope, id_, file), 1)
        first, first_digest = firsts.setdefault((scope, id_, times_said), (here, digest))
        if first != here:
            if digest is None or digest != first_digest:
                return _Clash(here, first, scope, id_)
            changes[here.order] = COPY
        elif times_said > 1:
            changes[here.order] = times_said
    return changes


def _changed(block: Block, changes: _Changes, _: Worker) -> tuple[int, list[bytes]]:
    """The first of equal turns keeps its id, which is the one that earlier releases gave them all."""
    table = block.read()
    rows = [row for row in table.to_pylist() if changes.get(row["order"]) != COPY]
    for row in rows:
        if times_said := changes.get(row["order"]):
            row["id"] += f"-{times_said}"
            row["item"] = orjson.dumps(orjson.loads(row["item"]) | {"artifact_id": row["id"]})
    return len(rows), [encode_block(pa.Table.from_pylist(rows, table.schema))]
