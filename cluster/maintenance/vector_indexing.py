"""Giving huge scopes tables of their own: one for the log, and one for the vectors' index.

The second is a copy. Whatever it lacks, a replica takes from the log and searches exactly.
"""

import dataclasses
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.store import ADDRESS, NO_ROWS, Shard, Store, scope_hash
from cluster.store.moving import drop_leftovers, finish_moves, move_out
from cluster.store.scope_group import Changes, ScopeGroup, heads_among, last_of_each
from cluster.store.table import versions_in
from cluster.store.vector_tables import check_vector_table, write_vector_table
from retrieval.context.neighbours import runs
from schemas.errors import ScopefuseError
from schemas.storage import tables
from schemas.storage.records import ScopeRecord, VectorTable

REVISION = ["family", "artifact_id", "revision"]
ROWS_AT_ONCE = 4096
CHECKS = 2  # one failure may be the network's
# A vector table is written anew once it lacks this share of its own rows, and of those that make a scope huge.
LACKING_SHARE, LACKING_SHARE_OF_HUGE = 1 / 16, 1 / 4


def move_huge_scopes(store: Store, shard: Shard, huge_rows: int) -> int:
    """Returns how many have left the shard."""
    before = shard.moved()
    finish_moves(store, shard)
    for hash_, rows in shard.rows_by_scope_hash().items():
        if rows >= huge_rows and hash_ >= 0 and hash_ not in shard.fragment_map.moved:
            move_out(store, hash_)
    drop_leftovers(shard)
    return len(shard.fragment_map.moved - before)


def index_vectors(store: Store, own: Shard, huge_rows: int, patience: int = 1) -> int:
    """Renew the vector tables that are due, or that many times overdue. Returns how many."""
    due = [
        id_ for id_, record in own.scope_records().items() if _is_due(store, own, record, huge_rows, patience)
    ]
    for scope_id in due:
        renew_vector_table(store, own, scope_id, huge_rows)
    return len(due)


def damage_of(store: Store, record: ScopeRecord, thorough: bool) -> str | None:
    """What is wrong with the scope's vector table. One for an earlier model is due anyway."""
    if not (table := record.table) or not table["families"]:
        return None
    if _is_lost(store, table):
        return "it is missing"
    if table["model"] != record.model or not record.width:
        return None
    for _ in range(CHECKS):
        try:
            check_vector_table(store.table(table["name"]), record.width, table["rows"], thorough)
            return None
        except ScopefuseError as error:
            damage = f"unreadable: {str(error.__cause__ or error).splitlines()[0]}"
    return damage


def rebuild_damaged(store: Store, own: Shard, huge_rows: int) -> list[str]:
    """Returns the names of the vector tables that it replaced."""
    replaced = []
    for scope_id, record in own.scope_records().items():
        # A table that another process has just replaced is missing too.
        if record.table and damage_of(store, record, True) and own.scope_records().get(scope_id) == record:
            renew_vector_table(store, own, scope_id, huge_rows)
            replaced.append(record.table["name"])
    return replaced


def give_up_vector_tables(own: Shard, erasures: pa.Table) -> None:
    """For erasures that cannot wait for a rebuild: name a table that is missing, and so due."""
    cohort = ScopeGroup(own, list(own.scope_records()))
    erased_at = pc.max(erasures["seq"]).as_py() or 0
    none = VectorTable(name="", seq=0, model="", families=[], rows=0)  # due too, as for a new model

    def publish(_: pa.Table) -> Changes:
        records = {}
        for scope_id, record in cohort.records.items():
            if (table := (record.table or none).copy())["seq"] < erased_at:
                table["seq"] = cohort.seqs[scope_id]
                table["name"] = _new_name(scope_id, record, table["seq"])
                records[scope_id] = dataclasses.replace(record, table=table)
        return NO_ROWS, records

    cohort.commit(publish)


def _is_lost(store: Store, table: VectorTable) -> bool:
    with (handle := store.table(table["name"])).failing_clearly():
        return bool(table["families"]) and not versions_in(handle.place)


def _is_due(store: Store, own: Shard, record: ScopeRecord, huge_rows: int, patience: int) -> bool:
    seq, enough = 0, float(huge_rows)
    if table := record.table:
        if _is_lost(store, table) or table["model"] != record.model:
            return True
        seq = table["seq"]
        enough = patience * max(LACKING_SHARE * table["rows"], LACKING_SHARE_OF_HUGE * huge_rows)
    lacking = (pc.field("seq") > seq) & (pc.field("model") == (record.model or ""))
    return bool(own.reading(own.latest(), lambda kept: kept.count_rows(lacking)) >= enough)


def renew_vector_table(store: Store, own: Shard, scope_id: str, huge_rows: int) -> None:
    """Once this has returned, no table that was begun at an earlier sequence number can be taken into use."""
    keys = (cohort := ScopeGroup(own, [scope_id])).take_news()
    record, seq = cohort.records.get(scope_id), cohort.seqs[scope_id]
    if record is None or record.model is None:
        return
    made = last_of_each(keys.filter(pc.field("model") == record.model), REVISION)
    keys = made.join(heads_among(keys).select(REVISION), REVISION, join_type="left semi")
    sizes = Counter({own["values"]: own["counts"] for own in keys["family"].value_counts().to_pylist()})
    families = sorted(family for family, size in sizes.items() if size >= huge_rows)
    name, rows = _new_name(scope_id, record, seq), 0

    def is_overtaken() -> bool:
        now = cohort.records.get(scope_id)
        return (
            now is None
            or now.incarnation != record.incarnation
            or bool(now.table and now.table["seq"] >= seq)
        )

    if families and record.width:
        keys = keys.filter(pc.field("family").isin(families)).sort_by(
            [("seq", "ascending"), (ADDRESS, "ascending")]
        )
        try:
            rows = write_vector_table(store.table(name), record.width, _passages(own, keys, record.width))
        except ScopefuseError:
            remove_tables(store, [name])
            cohort.take_news()
            if is_overtaken():  # by a process that took its files away
                return
            raise
    failpoint("vector_table.before_publish")
    table = VectorTable(name=name, seq=seq, model=record.model, families=families if rows else [], rows=rows)

    def publish(_: pa.Table) -> Changes:
        if is_overtaken():
            return NO_ROWS, {}
        return NO_ROWS, {scope_id: dataclasses.replace(cohort.records[scope_id], table=table)}

    cohort.commit(publish)
    if (now := cohort.records.get(scope_id)) is None or now.table != table:
        remove_tables(store, [name])  # a purge that overtook it may already be over


def _passages(own: Shard, keys: pa.Table, width: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(keys), ROWS_AT_ONCE):
        piece = keys.slice(start, ROWS_AT_ONCE)
        vectors = own.fill(piece, ["vectors"])["vectors"].combine_chunks()
        counts = vectors.value_lengths().fill_null(0).to_numpy()
        numbers = np.frombuffer(b"".join(vectors.flatten().to_pylist()), "<f4")
        rows = piece.select(REVISION).take(np.arange(len(piece)).repeat(counts))
        columns = [
            *rows.columns,
            runs(np.zeros_like(counts), counts),
            pa.FixedSizeListArray.from_arrays(numbers, width),
        ]
        yield from pa.table(columns, schema=tables.vector_table(width)).to_batches()


def vector_tables_of(store: Store, hashes: Iterable[int]) -> list[str]:
    owners = {f"{hash_:016x}" for hash_ in hashes}
    return [
        name for name in store.table_names() if name.startswith("vectors-") and name.split("-")[1] in owners
    ]


def spent_vector_tables(store: Store, hash_: int) -> list[str]:
    """Those that are not in use and never can be. Searches may still be reading them, so wait a while."""
    names = vector_tables_of(store, [hash_])
    # Only now, or a scope that was made after the reading would lose its table.
    records = store.own_table(hash_).scope_records().values() if names else ()
    tables_by_prefix = {_prefix(hash_, record): record.table for record in records}

    def is_spent(name: str) -> bool:
        prefix, seq, _ = name.rsplit("-", 2)
        if f"{prefix}-" not in tables_by_prefix:
            return True
        table = tables_by_prefix[f"{prefix}-"]
        return table is not None and table["name"] != name and int(seq) <= table["seq"]

    return list(filter(is_spent, names))


def remove_tables(store: Store, names: list[str]) -> None:
    for table in map(store.table, names):
        with table.failing_clearly():
            table.place.delete_all()


def _new_name(scope_id: str, record: ScopeRecord, seq: int) -> str:
    return f"{_prefix(scope_hash(scope_id), record)}{seq}-{secrets.token_hex(4)}"


def _prefix(hash_: int, record: ScopeRecord) -> str:
    return f"vectors-{hash_:016x}-{scope_hash(record.incarnation):016x}-"
