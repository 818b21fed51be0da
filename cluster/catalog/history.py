"""Reading a scope's earlier revisions and records, which no catalog holds. Everything here blocks."""

import dataclasses
from collections.abc import Collection, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from cluster.catalog.heads import Head
from cluster.store import BEGINNING, Cursor, ScopeLog, Store
from cluster.store.entries import bodies, of_kind, tuples
from cluster.store.erasures import Erasures
from cluster.store.format_1 import with_memory_facts
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY, MIGRATED, SCOPE_ENTRY

ROWS_AT_ONCE = 2048


def history(
    store: Store, scope_id: str, family: str, wanted: list[tuple[str, int]]
) -> dict[tuple[str, int], Head]:
    """Revisions by id and number, each as it last stood."""
    if not wanted:
        return {}
    ids, numbers = zip(*wanted, strict=True)
    only = pc.field("artifact_id").isin(set(ids))
    only &= (pc.field("revision") >= min(numbers)) & (pc.field("revision") <= max(numbers))
    rows = with_memory_facts(store.log(scope_id), _artifact_rows(store, scope_id, family, only, "body"))
    return dict(zip(tuples(rows, "artifact_id", "revision"), map(Head, bodies(rows)), strict=True))


def revisions_up_to(
    store: Store, scope_id: str, family: str, artifact_id: str, newest: int, count: int
) -> list[tuple[int, Head]]:
    """The last few, newest first. Their numbers may have gaps."""
    only = (pc.field("artifact_id") == artifact_id) & (pc.field("revision") <= newest)
    numbers = sorted(set(_artifact_rows(store, scope_id, family, only)["revision"].to_pylist()))[-count:]
    found = history(store, scope_id, family, [(artifact_id, number) for number in numbers])
    return [(number, found[artifact_id, number]) for _, number in sorted(found, reverse=True)]


def entries_of(store: Store, scope_id: str, family: str, artifact_id: str) -> list[tuple[Artifact, bool]]:
    """All of an artifact's, oldest first, each with whether it is a change that `migrate` made."""
    rows = _artifact_rows(store, scope_id, family, pc.field("artifact_id") == artifact_id, "body", "analyzer")
    are_migrated = (analyzer == MIGRATED for analyzer in rows["analyzer"].to_pylist())
    return list(zip(map(Artifact.decode, bodies(rows)), are_migrated, strict=True))


def vectors_of(
    log: ScopeLog, family: str, model: str, revisions: Collection[tuple[str, int]]
) -> Iterator[tuple[tuple[str, int], list[bytes]]]:
    """What that model has made for these ids and revisions."""
    keys = log.rows_of(family, {id_ for id_, _ in revisions}, ["revision", "model"])
    (erasures := Erasures()).note(keys)
    keys = erasures.without_void(keys).filter(pc.field("model") == model)
    keys = keys.filter(
        pa.array([key in revisions for key in tuples(keys, "artifact_id", "revision")], pa.bool_())
    )
    for start in range(0, len(keys), ROWS_AT_ONCE):
        vectors = log.fill(piece := keys.slice(start, ROWS_AT_ONCE), ["vectors"])["vectors"].to_pylist()
        found = zip(tuples(piece, "artifact_id", "revision"), vectors, strict=True)
        yield from (((id_, revision), own) for (id_, revision), own in found if own)  # unless just purged


def records_by_seq(store: Store, scope_id: str) -> dict[int, ScopeRecord]:
    """Every record that the scope has had, without its description."""
    log = store.log(scope_id)

    def read(cursor: Cursor) -> dict[int, ScopeRecord]:
        return {
            seq: dataclasses.replace(ScopeRecord.decode(body), description={})
            for rows in log.pieces(of_kind(log.changes(cursor).rows, SCOPE_ENTRY), ["body"])
            for seq, body in zip(rows["seq"].to_pylist(), bodies(rows), strict=True)
        }

    return log.follow(BEGINNING, read)


def _artifact_rows(store: Store, scope_id: str, family: str, only: pc.Expression, *columns: str) -> pa.Table:
    only &= (pc.field("family") == family) & (pc.field("entry") == ARTIFACT_ENTRY)
    rows = store.log(scope_id).changes(BEGINNING, ["revision", *columns], only=only).rows
    (erasures := Erasures()).note(rows)
    return of_kind(erasures.without_void(rows), ARTIFACT_ENTRY)
