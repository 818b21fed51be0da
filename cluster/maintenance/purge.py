"""Removing the bytes of what has been erased."""

import functools
import time
from collections.abc import Callable, Iterable

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cluster.failpoints import failpoint
from cluster.maintenance.logged_traces import LOG_COLUMNS, LOG_DELAY_SECONDS, LoggedTraces, missed_searches
from cluster.maintenance.vector_indexing import obsolete_vector_tables, remove_tables, renew_vector_table
from cluster.store import START, LogTable, Position, Snapshot, Store, Table, has_hash, scope_hash
from cluster.store.cleaning import data_files, remove_history, remove_orphans
from cluster.store.entries import last_of_each, tuples
from cluster.store.erasures import COLUMNS, Erasures, marked
from cluster.store.merging import SMALL_BYTES, Merge, Tidy, fragments_where, plan_merges, run_merge, tidy_log
from cluster.store.moving import tables_with_traces
from cluster.store.tombstones import tombstone_of
from schemas.fields import seconds_since
from schemas.settings.root import Settings
from schemas.storage import tables
from schemas.storage.tombstones import pseudonym

DEADLINE_SECONDS = 600
"""What the API promises. `status` marks an erasure that is older."""
DEAD_UPLOAD_SECONDS = 60  # without a new part
ENTRY = [*COLUMNS, "entry"]
IS_ERASURE = f"entry = '{tables.ERASURE_ENTRY}'"

Selector = Callable[[pa.Table], pa.Array]


def pending_erasures(table: LogTable, after: Position = START) -> pa.Table:
    """Those that have not been purged yet, and so still name what they erased."""
    return table.entries([*ENTRY, "body"], f"{IS_ERASURE} AND body IS NOT NULL", after)[0]


def times_of(erasures: pa.Table) -> list[str]:
    return [orjson.loads(body)["erased_at"] for body in erasures["body"].to_pylist()]


def purge(store: Store, log_tables: Iterable[LogTable], settings: Settings) -> int:
    """Returns, with their number, once the tables' erasures have left no byte. Can be run again, or twice at once."""
    failpoint("purge.before_start")
    if not (found := list(filter(len, map(pending_erasures, log_tables)))):
        return 0
    pending, done = pa.concat_tables(found), set[LogTable]()
    while (affected := tables_with_traces(store, pending["scope_id"].unique().to_pylist())) != done:
        _purge(store, done := affected, pending, settings)
    return len(pending)


def _purge(store: Store, affected: set[LogTable], pending: pa.Table, settings: Settings) -> None:
    grace, queries = settings.jobs.cleanup_grace, store.queries
    (erasures := Erasures()).note(pending)
    age = min(map(seconds_since, times_of(pending)))
    time.sleep(min(LOG_DELAY_SECONDS, max(0, LOG_DELAY_SECONDS - age)))

    def is_void(rows: pa.Table) -> pa.Array:
        return pa.array(erasures.void(rows))

    is_logged = LoggedTraces(queries, pending, times_of(pending)).among
    dedicated = [table for table in affected if table.is_dedicated]
    for table in dedicated:
        _renew_vector_tables(store, table, erasures, settings.huge_scope_rows)
    for table in affected:
        _rewrite(table, COLUMNS, is_void, lambda rows: tidy_log(erasures.without_void(rows)))
    failpoint("purge.after_rewrite")
    _clear_query_log(queries, is_logged)
    newest_keys = _keep_newest_keys(store.keys)
    obsolete = [name for table in dedicated for name in obsolete_vector_tables(store, table)]
    remove_history([*affected, queries, store.keys], grace)
    failpoint("purge.after_history")
    remove_tables(store, obsolete)
    for table in affected:
        remove_orphans(table, data_files(table), ENTRY, erasures.rule_out, grace)
    is_superseded = functools.partial(_holds_superseded_key, newest_keys)
    remove_orphans(store.keys, data_files(store.keys), ["key_id", "seq"], is_superseded, grace)
    files = data_files(queries)
    _clear_query_log(queries, is_logged)  # again, for a flush that was held up
    remove_orphans(queries, files, LOG_COLUMNS, lambda rows: pc.any(is_logged(rows)).as_py(), grace)
    store.abort_dead_uploads(DEAD_UPLOAD_SECONDS)

    # Only now, since a purge that is killed finds its work by these names.
    is_done = functools.partial(_are_among, erasures)
    for table in affected:
        _rewrite(table, ENTRY, is_done, functools.partial(_without_names, is_done))
    failpoint("purge.after_pseudonyms")
    finish_purge(store, affected, grace)


def finish_purge(store: Store, log_tables: Iterable[LogTable], grace: float) -> None:
    """The last step, after which no file names what was erased. It needs no names, so it can be done again."""
    affected = set(log_tables)
    affected |= {store.shard_of_hash(table.owner) for table in affected if table.owner is not None}
    remove_history([*affected, store.queries], grace)
    for table in affected:
        remove_orphans(table, data_files(table), ENTRY, functools.partial(_names_purged, store), grace)


def remove_purged_names(store: Store, table: LogTable, grace: float) -> None:
    """For a purge that may have been killed in its last step. Uploads that are under way are left alone."""
    files = {name: changed for name, changed in data_files(table).items() if name.endswith(".lance")}
    remove_orphans(table, files, ENTRY, functools.partial(_names_purged, store), grace)


def _names_purged(store: Store, rows: pa.Table) -> bool:
    """Whether a crashed erasure or merge left these rows: they name an erasure that no longer has names."""
    (erasures := Erasures()).note(rows)
    for scope_id, family, seq in {
        (scope_id, family, seq) for (scope_id, family, _), seq in erasures.seqs.items()
    }:
        hash_ = scope_hash(scope_id)
        is_purged = f"{has_hash([hash_])} AND seq = {seq:d} AND {IS_ERASURE} AND body IS NULL"
        found, _ = store.table_of_hash(hash_).entries(["scope_id"], is_purged)
        if (scope_id if family else pseudonym(scope_id)) in found["scope_id"].to_pylist():
            return True
    return False


def _renew_vector_tables(store: Store, table: LogTable, erasures: Erasures, huge_rows: int) -> None:
    for scope_id, record in table.scope_records().items():
        erased_at = max((seq for (id_, *_), seq in erasures.seqs.items() if id_ == scope_id), default=0)
        if erased_at > (record.table["seq"] if record.table else 0):
            renew_vector_table(store, scope_id, huge_rows)


def _rewrite(table: Table, columns: list[str], selects: Selector, tidy: Tidy) -> None:
    """Until no row is selected: another merge may move some away meanwhile."""
    while holding := fragments_where(table, columns, selects):
        for merge in plan_merges(table, holding, SMALL_BYTES):
            run_merge(table, merge, tidy)


def _clear_query_log(log: Table, is_logged: Selector) -> None:
    # An empty commit, after which no file that was written before can be committed.
    log.add(tables.QUERIES.empty_table())

    def is_feedback(rows: pa.Table) -> pa.Array:
        return pc.and_(is_logged(rows), rows["labels"].is_valid())

    # First, since a purge that is killed finds it by its search.
    for selects in (is_feedback, is_logged):
        _rewrite(log, LOG_COLUMNS, selects, functools.partial(_without, selects))


def _without(selects: Selector, rows: pa.Table) -> pa.Table:
    return rows.filter(pc.invert(selects(rows)))


def clear_missed_searches(store: Store) -> None:
    """With their feedback. The bytes go with the log's old versions."""
    if missed := store.queries.read_latest(functools.partial(missed_searches, store)):
        ids = pa.array(missed, pa.string())
        _clear_query_log(store.queries, lambda rows: pc.is_in(rows["search_id"], ids))


def _keep_newest_keys(keys: Table) -> dict[str, int]:
    """Their earlier entries may name an erased scope. Returns each key's number."""

    def newest(rows: pa.Table) -> pa.Table:
        return last_of_each(rows.sort_by("seq"), ["key_id"])

    while len(newest(rows := keys.reading(snapshot := keys.latest(), Snapshot.to_table))) < len(rows):
        run_merge(keys, Merge(list(snapshot.fragment_ids()), 0), newest)
    return dict(tuples(rows, "key_id", "seq"))


def _holds_superseded_key(newest: dict[str, int], rows: pa.Table) -> bool:
    return any(row["seq"] < newest.get(row["key_id"], 0) for row in rows.to_pylist())


def _are_among(erasures: Erasures, rows: pa.Table) -> pa.Array:
    suspects = pc.equal(rows["entry"], tables.ERASURE_ENTRY)
    return pa.array(marked(rows.select(COLUMNS), suspects, lambda *key: erasures.seqs.get(key[:3]) == key[3]))


def _without_names(selects: Selector, rows: pa.Table) -> pa.Table:
    chosen = selects(rows)
    for row in (nameless := rows.filter(chosen).to_pylist()):
        row |= {"artifact_id": "", "body": None, "state": tombstone_of(row).encode()}
        row["scope_id"] = row["scope_id"] if row["family"] else pseudonym(row["scope_id"])
    others = rows.filter(pc.invert(chosen))
    return tidy_log(pa.concat_tables([others, pa.Table.from_pylist(nameless, rows.schema)]))
