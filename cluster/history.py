"""Reading earlier revisions, which no catalog holds."""

import functools

import pyarrow.compute as pc

from cluster.heads import Head, bodies
from cluster.store import Shard, Store
from cluster.store.erasures import Erasures
from schemas.tables import ARTIFACT_ENTRY


def history(
    store: Store, scope_id: str, family: str, wanted: list[tuple[str, int]]
) -> dict[tuple[str, int], Head]:
    """Revisions by id and number, each as it last stood. Blocks."""
    return store.following(scope_id, functools.partial(_history, scope_id, family, wanted)) if wanted else {}


def _history(
    scope_id: str, family: str, wanted: list[tuple[str, int]], shard: Shard
) -> dict[tuple[str, int], Head]:
    ids, numbers = zip(*wanted, strict=True)
    only = (pc.field("family") == family) & pc.field("artifact_id").isin(set(ids))
    only &= (pc.field("revision") >= min(numbers)) & (pc.field("revision") <= max(numbers))
    only &= pc.field("entry") == ARTIFACT_ENTRY
    rows = shard.read(shard.latest(), scope_id, ("family", "artifact_id", "revision", "body"), only=only)
    if rows is None:
        return {}
    (erasures := Erasures()).note(rows)
    rows = rows.filter(~erasures.void(rows)).filter(pc.field("entry") == ARTIFACT_ENTRY)
    keys = zip(rows["artifact_id"].to_pylist(), rows["revision"].to_pylist(), strict=True)
    return dict(zip(keys, map(Head, bodies(rows)), strict=True))
