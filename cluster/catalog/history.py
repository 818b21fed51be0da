"""Reading earlier revisions, which no catalog holds."""

import functools

import pyarrow as pa
import pyarrow.compute as pc

from cluster.catalog.heads import Head, bodies
from cluster.store import NO_ROWS, Shard, Store
from cluster.store.erasures import Erasures
from schemas.storage.records import Artifact
from schemas.storage.tables import ARTIFACT_ENTRY, MIGRATED


def history(
    store: Store, scope_id: str, family: str, wanted: list[tuple[str, int]]
) -> dict[tuple[str, int], Head]:
    """Revisions by id and number, each as it last stood. Blocks."""
    return store.following(scope_id, functools.partial(_history, scope_id, family, wanted)) if wanted else {}


def revisions_up_to(
    store: Store, scope_id: str, family: str, artifact_id: str, newest: int, count: int
) -> list[tuple[int, Head]]:
    """The last few, newest first. Their numbers may have gaps. Blocks."""
    only = (pc.field("family") == family) & (pc.field("artifact_id") == artifact_id)
    only &= (pc.field("revision") <= newest) & (pc.field("entry") == ARTIFACT_ENTRY)
    rows = store.following(scope_id, functools.partial(_entries, scope_id, (), only))
    numbers = sorted(set(rows["revision"].to_pylist()))[-count:]
    found = history(store, scope_id, family, [(artifact_id, number) for number in numbers])
    return [(number, found[artifact_id, number]) for _, number in sorted(found, reverse=True)]


def entries_of(store: Store, scope_id: str, family: str, artifact_id: str) -> list[tuple[Artifact, bool]]:
    """All of an artifact's, oldest first, each with whether it is a change that `migrate` made. Blocks."""
    only = (pc.field("family") == family) & (pc.field("artifact_id") == artifact_id)
    only &= pc.field("entry") == ARTIFACT_ENTRY
    rows = store.following(scope_id, functools.partial(_entries, scope_id, ("body", "analyzer"), only))
    are_migrated = (analyzer == MIGRATED for analyzer in rows["analyzer"].to_pylist())
    return list(zip(map(Artifact.decode, bodies(rows)), are_migrated, strict=True))


def _entries(scope_id: str, columns: tuple[str, ...], only: pc.Expression, shard: Shard) -> pa.Table:
    rows = shard.read(shard.latest(), scope_id, ("family", "artifact_id", "revision", *columns), only=only)
    if rows is None:
        return NO_ROWS
    (erasures := Erasures()).note(rows)
    return rows.filter(~erasures.void(rows)).filter(pc.field("entry") == ARTIFACT_ENTRY)


def _history(
    scope_id: str, family: str, wanted: list[tuple[str, int]], shard: Shard
) -> dict[tuple[str, int], Head]:
    ids, numbers = zip(*wanted, strict=True)
    only = (pc.field("family") == family) & pc.field("artifact_id").isin(set(ids))
    only &= (pc.field("revision") >= min(numbers)) & (pc.field("revision") <= max(numbers))
    only &= pc.field("entry") == ARTIFACT_ENTRY
    rows = _entries(scope_id, ("body",), only, shard)
    keys = zip(rows["artifact_id"].to_pylist(), rows["revision"].to_pylist(), strict=True)
    return dict(zip(keys, map(Head, bodies(rows)), strict=True))
