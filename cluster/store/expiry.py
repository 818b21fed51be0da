"""Finding the memories that expire, from the copy of their context."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.store.cursor import Position
from cluster.store.entries import heads_among
from cluster.store.log_table import MANY_ROWS, LogTable
from cluster.store.scope_log import ScopeLog
from schemas.families import ATOMIC
from schemas.fields import microseconds

EXPIRES = '"expires":'  # inside a JSON string the quotes would be escaped


def earliest_expiries(table: LogTable, after: Position) -> tuple[dict[str, int], Position]:
    """By scope, among the rows past the position, whether or not those have been replaced since."""
    rows, position = table.entries(["scope_id", "context"], f"context LIKE '%{EXPIRES}%'", after)
    earliest = pa.table({"scope_id": rows["scope_id"], "expiry": _expiries(rows["context"])})
    earliest = earliest.group_by("scope_id").aggregate([("expiry", "min")])
    return dict(
        zip(earliest["scope_id"].to_pylist(), earliest["expiry_min"].to_pylist(), strict=True)
    ), position


def expiring_heads(log: ScopeLog, keys: pa.Table) -> tuple[pa.Table, NDArray[np.int64]]:
    """The heads among a log's keys that expire, and when each does."""
    heads = heads_among(keys.filter(pc.equal(keys["family"], ATOMIC.name)))
    expiring, expiries = [heads.slice(0, 0)], [np.empty(0, np.int64)]
    for start in range(0, len(heads), MANY_ROWS):
        contexts = log.fill(piece := heads.slice(start, MANY_ROWS), ["context"])["context"]
        does_expire = pc.match_substring(contexts, EXPIRES).fill_null(False)
        expiring.append(piece.filter(does_expire))
        expiries.append(_expiries(contexts.filter(does_expire)))
    return pa.concat_tables(expiring), np.concatenate(expiries)


def _expiries(contexts: pa.ChunkedArray) -> NDArray[np.int64]:
    times = (orjson.loads(context)["expires"] for context in contexts.to_pylist())
    return np.fromiter(map(microseconds, times), np.int64, len(contexts))
