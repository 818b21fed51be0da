"""Keeping each huge scope's vector table up to date.

It is an indexed copy. Whatever it lacks, a replica takes from the log and searches exactly.
"""

import dataclasses
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.store import ADDRESS, NO_ROWS, LogTable, ScopeLog, Store, scope_hash
from cluster.store.entries import heads_among, last_of_each, runs
from cluster.store.scope_group import Decision, ScopeGroup
from cluster.store.table import versions_in
from cluster.store.vector_tables import check_vector_table, write_vector_table
from schemas.errors import ScopefuseError
from schemas.storage import tables
from schemas.storage.records import ScopeRecord, VectorTable

REVISION = ["family", "artifact_id", "revision"]
LOG_ORDER = [("seq", "ascending"), (ADDRESS, "ascending")]
ROWS_AT_ONCE = 4096
CHECKS = 2  # one failure may be the network's
# A vector table is written anew once it lacks this share of its rows, and of those that make a scope huge.
LACKING_SHARE, LACKING_SHARE_OF_HUGE = 1 / 16, 1 / 4


def index_vectors(store: Store, log_table: LogTable, huge_rows: int, patience: int = 1) -> int:
    """Renew the vector tables that are due, or that many times overdue. Returns how many."""
    records = log_table.scope_records()
    due = [id_ for id_, record in records.items() if _is_due(store, log_table, record, huge_rows, patience)]
    for scope_id in due:
        renew_vector_table(store, scope_id, huge_rows)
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


def rebuild_damaged(store: Store, log_table: LogTable, huge_rows: int) -> list[str]:
    """Returns the names of the vector tables that it replaced."""
    replaced = []
    for scope_id, record in log_table.scope_records().items():
        # A table that another process has just replaced is missing too.
        is_damaged = damage_of(store, record, True)
        if record.table and is_damaged and log_table.scope_records().get(scope_id) == record:
            renew_vector_table(store, scope_id, huge_rows)
            replaced.append(record.table["name"])
    return replaced


def give_up_vector_tables(log_table: LogTable, erasures: pa.Table) -> None:
    """For erasures that cannot wait for a rebuild: name a table that is missing, and so due."""
    if not (scope_ids := list(log_table.scope_records())):
        return
    group = ScopeGroup(log_table, scope_ids)
    erased_at = pc.max(erasures["seq"]).as_py() or 0
    none = VectorTable(name="", seq=0, model="", families=[], rows=0)  # due too, as for a new model

    def publish(_: pa.Table) -> Decision:
        records = {}
        for scope_id, record in group.records.items():
            if (table := (record.table or none).copy())["seq"] < erased_at:
                table["seq"] = group.seqs[scope_id]
                table["name"] = _new_name(scope_id, record, table["seq"])
                records[scope_id] = dataclasses.replace(record, table=table)
        return NO_ROWS, records

    group.commit(publish)


def _is_lost(store: Store, table: VectorTable) -> bool:
    with (handle := store.table(table["name"])).failing_clearly():
        return bool(table["families"]) and not versions_in(handle.storage)


def _is_due(store: Store, log_table: LogTable, record: ScopeRecord, huge_rows: int, patience: int) -> bool:
    seq, enough = 0, float(huge_rows)
    if table := record.table:
        if _is_lost(store, table) or table["model"] != record.model:
            return True
        seq = table["seq"]
        enough = patience * max(LACKING_SHARE * table["rows"], LACKING_SHARE_OF_HUGE * huge_rows)
    lacking = (pc.field("seq") > seq) & (pc.field("model") == (record.model or ""))
    return bool(log_table.read_latest(lambda snapshot: snapshot.count_rows(lacking)) >= enough)


def renew_vector_table(store: Store, scope_id: str, huge_rows: int) -> None:
    """Once this has returned, no table that was begun at an earlier sequence number can be taken into use."""
    keys = (group := store.group_of(scope_id)).take_changes()
    record, seq = group.records.get(scope_id), group.seqs[scope_id]
    if record is None or record.model is None:
        return
    made = last_of_each(keys.filter(pc.field("model") == record.model), REVISION)
    keys = made.join(heads_among(keys).select(REVISION), REVISION, join_type="left semi")
    sizes = Counter({entry["values"]: entry["counts"] for entry in keys["family"].value_counts().to_pylist()})
    families = sorted(family for family, size in sizes.items() if size >= huge_rows)
    name, rows = _new_name(scope_id, record, seq), 0

    def is_overtaken() -> bool:
        now = group.records.get(scope_id)
        is_gone = now is None or now.incarnation != record.incarnation
        return is_gone or bool(now and now.table and now.table["seq"] >= seq)

    if families and (width := record.width):
        keys = keys.filter(pc.field("family").isin(families)).sort_by(LOG_ORDER)
        failpoint("vector_table.before_write")
        try:
            rows = write_vector_table(store.table(name), width, _passages(group.log, keys, width))
        except ScopefuseError:
            remove_tables(store, [name])
            group.take_changes()
            if is_overtaken():  # by a process that took its files away
                return
            raise
    failpoint("vector_table.before_publish")
    table = VectorTable(name=name, seq=seq, model=record.model, families=families if rows else [], rows=rows)

    def publish(_: pa.Table) -> Decision:
        if is_overtaken():
            return NO_ROWS, {}
        return NO_ROWS, {scope_id: dataclasses.replace(group.records[scope_id], table=table)}

    group.commit(publish)
    if (now := group.records.get(scope_id)) is None or now.table != table:
        remove_tables(store, [name])  # a purge that overtook it may already be over


def _passages(log: ScopeLog, keys: pa.Table, width: int) -> Iterator[pa.RecordBatch]:
    for start in range(0, len(keys), ROWS_AT_ONCE):
        piece = keys.slice(start, ROWS_AT_ONCE)
        vectors = log.fill(piece, ["vectors"])["vectors"].combine_chunks()
        counts = vectors.value_lengths().fill_null(0).to_numpy()
        numbers = np.frombuffer(b"".join(vectors.flatten().to_pylist()), "<f4")
        rows = piece.select(REVISION).take(np.arange(len(piece)).repeat(counts))
        parts, matrix = runs(np.zeros_like(counts), counts), pa.FixedSizeListArray.from_arrays(numbers, width)
        yield from pa.table([*rows.columns, parts, matrix], schema=tables.vector_table(width)).to_batches()


def vector_tables_of(store: Store, hashes: Iterable[int]) -> list[str]:
    owners = {("vectors", f"{hash_:016x}") for hash_ in hashes}
    return [name for name in store.table_names() if tuple(name.split("-")[:2]) in owners]


def obsolete_vector_tables(store: Store, log_table: LogTable) -> list[str]:
    """Those that are not in use and never can be. Searches may still be reading them, so wait a while."""
    if (hash_ := log_table.owner) is None or not (names := vector_tables_of(store, [hash_])):
        return []
    # Only now, or a scope that was made after the reading would lose its table.
    records = log_table.scope_records().values()
    tables_by_prefix = {_prefix(hash_, record): record.table for record in records}

    def is_obsolete(name: str) -> bool:
        prefix, seq, _ = name.rsplit("-", 2)
        if f"{prefix}-" not in tables_by_prefix:
            return True
        table = tables_by_prefix[f"{prefix}-"]
        return table is not None and table["name"] != name and int(seq) <= table["seq"]

    return list(filter(is_obsolete, names))


def remove_tables(store: Store, names: list[str]) -> None:
    for table in map(store.table, names):
        with table.failing_clearly():
            table.storage.delete_all()


def _new_name(scope_id: str, record: ScopeRecord, seq: int) -> str:
    return f"{_prefix(scope_hash(scope_id), record)}{seq}-{secrets.token_hex(4)}"


def _prefix(hash_: int, record: ScopeRecord) -> str:
    return f"vectors-{hash_:016x}-{scope_hash(record.incarnation):016x}-"
