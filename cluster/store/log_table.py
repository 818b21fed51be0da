"""A table that holds scopes' logs: a shard, or the dedicated table of a huge scope that has moved out of one."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.fragment import FragmentMetadata
from numpy.typing import NDArray

from cluster.failpoints import failpoint
from cluster.store.cursor import START, Position
from cluster.store.entries import NO_ROWS, ROW_KEY, has_hash, last_of_each, scope_hash, tuples
from cluster.store.fragment_map import FragmentMap
from cluster.store.storage import Storage
from cluster.store.table import ADDRESS, FRAGMENT_BITS, Snapshot, Table, scan, scan_fragments
from schemas.storage.records import ScopeRecord
from schemas.storage.tables import ERASURE_ENTRY, SCOPE_ENTRY, SHARD

IS_ERASURE = pc.field("entry") == ERASURE_ENTRY
FEW_ROWS = 64  # as quick to read whole as to sift first
MANY_ROWS = 16_384  # quicker to scan for than to take one by one
DEDICATED = np.uint64(1 << 63)  # set in a dedicated table's addresses, so a shard's never pass for them


class LogEnd(NamedTuple):
    """The newest commit of a table, at some moment."""

    table: "LogTable"
    snapshot: Snapshot


class LogTable(Table):
    """Maintenance works on whole tables. To read or write given scopes, use a `ScopeLog`."""

    def __init__(
        self,
        name: str,
        storage_of: Callable[[str], Storage],
        before_entries: Callable[[], None],
        owner: int | None = None,
        shard: "LogTable | None" = None,
    ) -> None:
        super().__init__(name, storage_of(name))
        self.before_entries = before_entries
        """To be called before new entries are written, which an older release might misread."""
        self.owner = owner
        """The hash of a dedicated table's scope. None for a shard."""
        self.is_dedicated = owner is not None
        self.fragment_map = FragmentMap()
        self._storage_of = storage_of
        self._dedicated: dict[int, LogTable] = {}
        self._unsynced_shard = shard
        self._address_mark = np.uint64(0) if owner is None else DEDICATED

    def end(self) -> LogEnd:
        return LogEnd(self, self.latest())

    def known_end(self, max_staleness: float = 0) -> LogEnd | None:
        """Never blocks. None if only `end` can tell."""
        snapshot = self.last_seen
        if snapshot is None or not self.is_surely_latest(snapshot.version, max_staleness):
            return None
        return LogEnd(self, snapshot)

    def recent(self) -> Snapshot:
        """The newest snapshot that this process has seen, which saves a look at storage."""
        return self.latest() if self.last_seen is None else self.last_seen

    def dedicated(self, hash_: int) -> "LogTable":
        """The table that a scope of this shard has, or would get."""
        return self._dedicated.get(hash_) or self._dedicated.setdefault(
            hash_, LogTable(f"scope-{hash_:016x}", self._storage_of, self.before_entries, hash_, self)
        )

    def holder(self, hash_: int) -> "LogTable":
        """The table with that scope's log, as far as this process has read."""
        return self.dedicated(hash_) if hash_ in self.fragment_map.moved else self

    def holders(self, hashes: Collection[int] | None = None) -> Iterator["LogTable"]:
        """The tables with these scopes' logs, or all. Read each before taking the next, since that shows moves."""
        if hashes is None or not self.fragment_map.moved.issuperset(hashes):
            yield self
        moved = self.fragment_map.moved
        yield from map(self.dedicated, sorted(moved if hashes is None else moved.intersection(hashes)))

    def moved(self, snapshot: Snapshot | None = None) -> frozenset[int]:
        """The hashes of the scopes that had left by that snapshot, or later. Their rows here are leftovers."""
        self.reading(self.latest() if snapshot is None else snapshot, self.fragment_map.update)
        return self.fragment_map.moved

    def append(self, rows: pa.Table, checked_against: Snapshot, replacing: Iterable[int] = ()) -> Snapshot:
        committed = super().append(rows, checked_against, replacing)
        if len(added := set(committed.fragment_ids()).difference(checked_against.fragment_ids())) == 1:
            self.fragment_map.add(added.pop(), rows["scope_hash"].to_numpy())
        return committed

    def _upload(self, rows: pa.Table | pa.RecordBatchReader, snapshot: Snapshot) -> list[FragmentMetadata]:
        # A crash that undid the move would hide this write, and the mover may not have synced yet.
        shard = self._unsynced_shard
        if shard and shard.last_seen is not None and self.owner in shard.fragment_map.moved:
            with shard.failing_clearly():
                shard.make_durable(shard.last_seen)
            self._unsynced_shard = None
        return super()._upload(rows, snapshot)

    def select(
        self,
        snapshot: Snapshot,
        addresses: NDArray[Any],
        hashes: Collection[int],
        columns: Sequence[str],
        after_seq: int,
        only: pc.Expression | None,
    ) -> pa.Table:
        """The rows of these scopes at these addresses, with `ADDRESS`. Some up to `after_seq` may be left out."""
        if len(addresses) > MANY_ROWS or only is not None:
            condition = f"{has_hash(hashes)} AND seq > {after_seq:d}"
            if only is not None:
                condition = pc.field("scope_hash").isin(hashes) & (only | IS_ERASURE)
            fragments = np.unique(addresses >> FRAGMENT_BITS).tolist()
            if pieces := list(scan_fragments(snapshot, fragments, [*columns, ADDRESS], condition)):
                rows = pa.concat_tables(pieces)
                return self._with_addresses(rows.select(columns), rows[ADDRESS].to_numpy())
            addresses = addresses[:0]
        elif after_seq and len(addresses) > FEW_ROWS:  # a merge brings old rows again
            addresses = addresses[_take(snapshot, addresses, ["seq"])["seq"].to_numpy() > after_seq]
        return self._with_addresses(_take(snapshot, addresses, columns), addresses)

    def _with_addresses(self, rows: pa.Table, addresses: NDArray[Any]) -> pa.Table:
        return rows.append_column(ADDRESS, pa.array(addresses.astype(np.uint64) | self._address_mark))

    def fill(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        """More columns of rows that `select` gave, wherever merges have put them. Null for a row that is gone."""
        known = keys[ADDRESS].to_numpy() ^ self._address_mark
        fragments = known >> FRAGMENT_BITS

        def read(snapshot: Snapshot) -> pa.Table:
            if (is_valid := np.isin(fragments, list(snapshot.fragment_ids()))).all():
                return _take(snapshot, known, columns)
            self.moved(newest := self.latest())
            if newest.version > snapshot.version:
                return read(newest)
            # A merge puts rows in a higher fragment, but one from another table may be in any.
            after = -1 if (known >= DEDICATED).any() else int(fragments[~is_valid].min())
            addresses = pc.if_else(is_valid, known, _find(snapshot, keys, after))
            found = addresses.drop_null()
            return _take(snapshot, found.to_numpy(), columns).take(pc.index_in(addresses, found))

        return self.reading(self.recent(), read)

    def stored_bytes(self, keys: pa.Table) -> NDArray[np.float64]:
        """An estimate for each row that `select` gave."""
        addresses = keys[ADDRESS].to_numpy() ^ self._address_mark
        return self.fragment_map.stored_bytes(self.recent(), addresses)

    def entries(
        self, columns: Sequence[str], where: str, after: Position = START
    ) -> tuple[pa.Table, Position]:
        """The rows of all its scopes that meet an SQL condition, past a position. A merge brings old ones again."""

        def read(snapshot: Snapshot) -> tuple[pa.Table, Position]:
            without_leftovers = f"({where}) AND NOT {has_hash(self.moved(snapshot))}"
            pieces = scan(snapshot, columns, without_leftovers, after.fragment)
            return pa.concat_tables([NO_ROWS.select(columns), *pieces]), Position.of(snapshot)

        if (snapshot := self.latest()).version <= after.version:
            return NO_ROWS.select(columns), after
        return self.reading(snapshot, read)

    def record_changes(self, after: Position) -> tuple[dict[str, tuple[int, bytes]], Position, bool]:
        """Each scope's newest encoded record past a position, with its sequence number, and the next position.

        If a scope has gone from the table meanwhile, these are all its records instead, and the flag is true.
        """
        rows, position = self.entries(["scope_id", "seq", "entry", "body"], "family = ''", after)
        newest: dict[str, tuple[int, bytes]] = {}
        for batch in rows.to_batches():
            for scope_id, seq, entry, body in tuples(batch):
                record = body.encode() if entry == SCOPE_ENTRY else b""
                newest[scope_id] = max((seq, record), newest.get(scope_id, (0, b"")))
        records = {scope_id: record for scope_id, record in newest.items() if record[1]}
        if after != START and len(records) < len(newest):
            return self.record_changes(START)
        return records, position, after == START

    def scope_records(self) -> dict[str, ScopeRecord]:
        return {id_: ScopeRecord.decode(body) for id_, (_, body) in self.record_changes(START)[0].items()}

    def last_seqs(self, snapshot: Snapshot, key: str, hashes: Collection[int]) -> dict[Any, int]:
        """These scopes' highest sequence numbers, by `scope_id` or by `scope_hash`."""

        def read(readable: Snapshot) -> dict[Any, int]:
            seqs: dict[Any, int] = {}
            for rows in scan(readable, [key, "seq"], has_hash(hashes)):
                for last in rows.group_by(key).aggregate([("seq", "max")]).to_pylist():
                    seqs[last[key]] = max(last["seq_max"], seqs.get(last[key], 0))
            return seqs

        return self.reading(snapshot, read)

    def rows_by_scope_hash(self) -> Counter[int]:
        counts: Counter[int] = Counter()
        for hash_, _, length in self.read_latest(self.fragment_map.ranges).T.tolist():
            counts[hash_] += length
        return counts


def _take(snapshot: Snapshot, addresses: NDArray[Any], columns: Sequence[str]) -> pa.Table:
    if not len(addresses):
        return NO_ROWS.select(columns)
    rows = snapshot._take_rows(addresses.tolist(), list(columns))
    failpoint("log.after_take", rows)
    return rows


def _find(snapshot: Snapshot, keys: pa.Table, after_fragment: int) -> pa.Array:
    """Each key's address, or null, by a scan."""
    hashes, ids = set(map(scope_hash, keys["scope_id"].unique().to_pylist())), keys["artifact_id"].unique()
    present = [pa.schema([*map(SHARD.field, ROW_KEY), (ADDRESS, pa.uint64())]).empty_table()]
    for rows in scan(snapshot, [*ROW_KEY, ADDRESS], has_hash(hashes), after_fragment):
        present.append(rows.filter(pc.is_in(rows["artifact_id"], ids)))
    wanted = keys.select(ROW_KEY).append_column("index", pa.array(np.arange(len(keys))))
    distinct = last_of_each(pa.concat_tables(present), ROW_KEY)  # a write's purged erasures share a key
    joined = wanted.join(distinct, ROW_KEY, join_type="left outer").sort_by("index")
    return joined[ADDRESS].combine_chunks()
