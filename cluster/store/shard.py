"""One shard: the log of every write to its scopes, read one scope at a time."""

import functools
import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from lance.fragment import FragmentMetadata

from cluster.store.erasures import of_scopes
from cluster.store.fragment_map import FragmentMap, addresses_in
from cluster.store.place import Place
from cluster.store.table import ADDRESS, FRAGMENT_BITS, Snapshot, Table, scan, scan_fragments
from schemas.errors import ScopefuseError
from schemas.storage.records import ScopeRecord
from schemas.storage.tables import ERASURE_ENTRY, SCOPE_ENTRY, SHARD

ROW_KEY = ["scope_id", "seq", "family", "artifact_id"]
NO_ROWS = SHARD.empty_table()
FEW_ROWS = 64  # as quick to read whole as to sift first
MANY_ROWS = 16_384  # quicker to scan for than to take one by one


@functools.lru_cache(4096)
def scope_hash(scope_id: str) -> int:
    """Part of the format: 63 bits of the id's BLAKE2b digest."""
    return int.from_bytes(hashlib.blake2b(scope_id.encode(), digest_size=8).digest()) >> 1


def has_hash(hashes: Collection[int]) -> str:
    """As SQL."""
    return f"scope_hash IN ({', '.join(f'{hash_:d}' for hash_ in hashes)})" if hashes else "false"


def scope_row(scope_id: str, seq: int, record: ScopeRecord) -> dict[str, Any]:
    key = {"scope_id": scope_id, "seq": seq, "family": "", "artifact_id": ""}
    return key | {"scope_hash": scope_hash(scope_id), "entry": SCOPE_ENTRY, "body": record.encode()}


class Moved(ScopefuseError):
    """A scope's rows are no longer where they were looked for. Ask the store for its table again."""

    def __init__(self, *_: object) -> None:
        super().__init__("server_overloaded", "a scope's rows were moved while they were read; try again")


class Position(NamedTuple):
    """How far a reader has followed a shard."""

    version: int
    fragment: int
    """The highest fragment id at that version. Later rows are in higher ones, compacted or not."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Position":
        return cls(snapshot.version, max(snapshot.fragment_ids(), default=-1))


START = Position(0, -1)


class Shard(Table):
    """Or the table of a huge scope, which is a shard with one tenant."""

    def __init__(
        self, name: str, place: Place, owner: int | None = None, home: "Shard | None" = None
    ) -> None:
        super().__init__(name, place)
        self.owner = owner
        """That scope's hash."""
        self.fragment_map = FragmentMap()
        self._unsynced_home = home

    def _write(self, rows: pa.Table | pa.RecordBatchReader, snapshot: Snapshot) -> list[FragmentMetadata]:
        # A crash that undid the move would hide this write, and the mover may not have synced yet.
        if (
            (home := self._unsynced_home)
            and home.last_seen is not None
            and self.owner in home.fragment_map.moved
        ):
            with home.failing_clearly():
                home.make_durable(home.last_seen)
            self._unsynced_home = None
        return super()._write(rows, snapshot)

    def append(self, rows: pa.Table, checked_against: Snapshot, replacing: Iterable[int] = ()) -> Snapshot:
        committed = super().append(rows, checked_against, replacing)
        if len(added := set(committed.fragment_ids()).difference(checked_against.fragment_ids())) == 1:
            self.fragment_map.note(added.pop(), rows["scope_hash"].to_numpy())
        return committed

    def moved(self, snapshot: Snapshot | None = None) -> frozenset[int]:
        """The hashes of the scopes that had left by that snapshot, or later. Their rows here are leftovers."""
        self.reading(self.latest() if snapshot is None else snapshot, self.fragment_map.runs)
        return self.fragment_map.moved

    def surely_lacks_news(self, snapshot: Snapshot, scope_id: str, after: Position) -> bool:
        """Answers in microseconds, for the event loop."""
        news = self.fragment_map.known(
            number for number in snapshot.fragment_ids() if number > after.fragment
        )
        wanted = scope_hash(scope_id)
        return news is not None and wanted not in news[0] and wanted not in self.fragment_map.moved

    def count(self, snapshot: Snapshot, scope_id: str, after: Position = START) -> int:
        """At least the number of rows that `read` would give."""
        hashes, _, lengths = self.reading(snapshot, lambda kept: self.fragment_map.runs(kept, after.fragment))
        return int(lengths[hashes == scope_hash(scope_id)].sum())

    def read(
        self,
        snapshot: Snapshot,
        scope_id: str,
        columns: Sequence[str],
        after: Position = START,
        after_seq: int = 0,
        only: pc.Expression | None = None,
    ) -> pa.Table | None:
        """The scope's rows past a position and a sequence number, in order; None if it has none.

        Erasures are among them, whatever `only` says, and so are the rows that those void until they are purged.
        """
        columns = ["scope_id", "seq", "entry", *columns]
        rows = self.reading(
            snapshot, lambda kept: self._by_hash(kept, scope_hash(scope_id), columns, after, after_seq, only)
        )
        if rows is None:
            return None
        own = pc.and_(pc.equal(rows["scope_id"], scope_id), pc.greater(rows["seq"], after_seq))
        if not pc.all(own).as_py():
            rows = of_scopes(rows.filter(pc.greater(rows["seq"], after_seq)), [scope_id])
        seqs = rows["seq"].to_numpy()
        if (seqs[1:] < seqs[:-1]).any():
            rows = rows.sort_by("seq")
        return rows if len(rows) else None

    def _by_hash(
        self,
        snapshot: Snapshot,
        wanted: int,
        columns: list[str],
        after: Position,
        after_seq: int,
        only: pc.Expression | None,
    ) -> pa.Table | None:
        addresses = addresses_in(self.fragment_map.runs(snapshot, after.fragment), wanted)
        if wanted in self.fragment_map.moved:
            raise Moved
        if len(addresses) > MANY_ROWS or only is not None:
            condition = f"scope_hash = {wanted:d} AND seq > {after_seq:d}"
            if only is not None:
                condition = (only | (pc.field("entry") == ERASURE_ENTRY)) & (pc.field("scope_hash") == wanted)
            fragments = np.unique(addresses >> FRAGMENT_BITS).tolist()
            pieces = list(scan_fragments(snapshot, fragments, columns, condition))
            return pa.concat_tables(pieces) if pieces else None
        if after_seq and len(addresses) > FEW_ROWS:  # a merge brings old rows again
            addresses = addresses[_take(snapshot, addresses, ["seq"])["seq"].to_numpy() > after_seq]
        return _take(snapshot, addresses, columns) if len(addresses) else None

    def fill(self, keys: pa.Table, columns: Sequence[str]) -> pa.Table:
        """More columns of rows that were read before, wherever merges have put them. Null for one that is gone.

        The keys hold ROW_KEY, and the rows' addresses here if those are known.
        """

        def read(snapshot: Snapshot) -> pa.Table:
            addresses = self._locate(snapshot, keys)
            found = addresses.drop_null()
            rows = _take(snapshot, found.to_numpy(), columns)
            return rows.take(pc.index_in(addresses, found)) if addresses.null_count else rows

        return self.reading(self.latest() if self.last_seen is None else self.last_seen, read)

    def _locate(self, snapshot: Snapshot, keys: pa.Table) -> pa.Array:
        addresses, oldest = pa.nulls(len(keys), pa.uint64()), -1
        if ADDRESS in keys.column_names:
            addresses = keys[ADDRESS].combine_chunks()
            fragments = addresses.to_numpy() >> FRAGMENT_BITS
            if not (merged := set(fragments.tolist()).difference(snapshot.fragment_ids())):
                return addresses
            addresses, oldest = pc.if_else(np.isin(fragments, list(merged)), None, addresses), min(merged)
        hashes = set(map(scope_hash, keys["scope_id"].unique().to_pylist()))
        if not hashes.isdisjoint(self.moved(snapshot)):
            raise Moved
        ids = keys["artifact_id"].unique()
        present = [
            rows.filter(pc.is_in(rows["artifact_id"], ids))
            for rows in scan(snapshot, [*ROW_KEY, ADDRESS], has_hash(hashes), oldest)
        ]
        if not present:
            return addresses
        wanted = keys.select(ROW_KEY).append_column("place", pa.array(np.arange(len(keys))))
        joined = wanted.join(pa.concat_tables(present), ROW_KEY, join_type="left outer").sort_by("place")
        return pc.coalesce(addresses, joined[ADDRESS].combine_chunks())

    def read_scope_records(self, snapshot: Snapshot, after: Position = START) -> dict[str, tuple[int, bytes]]:
        """Each scope's newest record past the position, with its number. An erasure is an empty one.

        A merge brings old ones again.
        """

        def read(kept: Snapshot) -> dict[str, tuple[int, bytes]]:
            newest: dict[str, tuple[int, bytes]] = {}
            wanted = f"family = '' AND {self.without_leftovers(kept)}"
            for rows in scan(kept, ["scope_id", "seq", "entry", "body"], wanted, after.fragment):
                for scope_id, seq, entry, body in zip(*rows.to_pydict().values(), strict=True):
                    record = body.encode() if entry == SCOPE_ENTRY else b""
                    newest[scope_id] = max((seq, record), newest.get(scope_id, (0, b"")))
            return newest

        return self.reading(snapshot, read)

    def without_leftovers(self, snapshot: Snapshot) -> str:
        """SQL for the rows of the scopes that are still here."""
        moved = self.moved(snapshot)
        return f"NOT {has_hash([*moved, *(~hash_ for hash_ in moved)])}" if moved else "true"

    def scope_records(self) -> dict[str, ScopeRecord]:
        newest = self.read_scope_records(self.latest())
        return {scope_id: ScopeRecord.decode(body) for scope_id, (_, body) in newest.items() if body}

    def rows_by_scope_hash(self) -> Counter[int]:
        counts: Counter[int] = Counter()
        for hash_, _, length in self.reading(self.latest(), self.fragment_map.runs).T.tolist():
            counts[hash_] += length
        return counts


def _take(snapshot: Snapshot, addresses: Any, columns: Sequence[str]) -> pa.Table:
    stored = [name for name in columns if name != ADDRESS]
    rows = snapshot._take_rows(addresses.tolist(), stored) if len(addresses) else NO_ROWS.select(stored)
    return rows.append_column(ADDRESS, pa.array(addresses, pa.uint64())) if ADDRESS in columns else rows
