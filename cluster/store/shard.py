"""One shard: the log of every write to its scopes, read one scope at a time."""

import hashlib
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from lance import LanceFragment

from cluster.store.erasures import of_scopes
from cluster.store.place import Place
from cluster.store.table import Snapshot, Table, scan
from schemas.records import ScopeRecord
from schemas.tables import ERASURE_ENTRY, SCOPE_ENTRY

SMALL_FRAGMENT_ROWS = 4096


def scope_hash(scope_id: str) -> int:
    """Part of the format: 63 bits of the id's BLAKE2b digest."""
    return int.from_bytes(hashlib.blake2b(scope_id.encode(), digest_size=8).digest()) >> 1


def scope_row(scope_id: str, seq: int, record: ScopeRecord) -> dict[str, Any]:
    key = {"scope_id": scope_id, "seq": seq, "family": "", "artifact_id": ""}
    return key | {"scope_hash": scope_hash(scope_id), "entry": SCOPE_ENTRY, "body": record.encode()}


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
    def __init__(self, name: str, place: Place) -> None:
        super().__init__(name, place)
        # The scopes in each small fragment, or None for a large one. A fragment never gains rows.
        self._scopes_in: dict[int, frozenset[int] | None] = {}
        self._surveying = threading.Lock()

    def append(self, rows: pa.Table, checked_against: Snapshot, replacing: Iterable[int] = ()) -> Snapshot:
        committed = super().append(rows, checked_against, replacing)
        added = set(committed.fragment_ids()).difference(checked_against.fragment_ids())
        if len(added) == 1 and len(rows) <= SMALL_FRAGMENT_ROWS:
            with self._surveying:
                self._scopes_in[added.pop()] = frozenset(rows["scope_hash"].to_pylist())
        return committed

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
        return self.reading(
            snapshot, lambda kept: self._read(kept, scope_id, columns, after, after_seq, only)
        )

    def _read(
        self,
        snapshot: Snapshot,
        scope_id: str,
        columns: Sequence[str],
        after: Position,
        after_seq: int,
        only: pc.Expression | None,
    ) -> pa.Table | None:
        wanted = scope_hash(scope_id)
        surveyed = self._survey(
            snapshot, [number for number in snapshot.fragment_ids() if number > after.fragment]
        )
        holding = {
            number: scopes for number, scopes in surveyed.items() if scopes is None or wanted in scopes
        }
        if not holding:
            return None
        condition = None  # planning one takes longer than reading a small fragment
        if only is not None:
            condition = (only | (pc.field("entry") == ERASURE_ENTRY)) & (pc.field("scope_hash") == wanted)
        elif any(scopes != frozenset([wanted]) for scopes in holding.values()):
            condition = f"scope_hash = {wanted:d} AND seq > {after_seq:d}"
        rows = snapshot.scanner(
            columns=["scope_id", "seq", "entry", *columns],
            fragments=[snapshot.get_fragment(number) for number in holding],  # type: ignore[misc]
            filter=condition,
        ).to_table()
        own = pc.and_(pc.equal(rows["scope_id"], scope_id), pc.greater(rows["seq"], after_seq))
        if not pc.all(own).as_py():
            rows = of_scopes(rows.filter(pc.greater(rows["seq"], after_seq)), [scope_id])
        seqs = rows["seq"].to_numpy()
        if (seqs[1:] < seqs[:-1]).any():
            rows = rows.sort_by("seq")
        return rows if len(rows) else None

    def read_scope_records(self, snapshot: Snapshot, after: Position = START) -> dict[str, tuple[int, bytes]]:
        """Each scope's newest record past the position, with its number. An erasure is an empty one.

        A merge brings old ones again.
        """

        def read(kept: Snapshot) -> dict[str, tuple[int, bytes]]:
            newest: dict[str, tuple[int, bytes]] = {}
            for rows in scan(kept, ["scope_id", "seq", "entry", "body"], "family = ''", after.fragment):
                for scope_id, seq, entry, body in zip(*rows.to_pydict().values(), strict=True):
                    record = body.encode() if entry == SCOPE_ENTRY else b""
                    newest[scope_id] = max((seq, record), newest.get(scope_id, (0, b"")))
            return newest

        return self.reading(snapshot, read)

    def scope_records(self) -> dict[str, ScopeRecord]:
        newest = self.read_scope_records(self.latest())
        return {scope_id: ScopeRecord.decode(body) for scope_id, (_, body) in newest.items() if body}

    def rows_by_scope_hash(self) -> Counter[int]:
        def count(kept: Snapshot) -> Counter[int]:
            counts: Counter[int] = Counter()
            for rows in scan(kept, ["scope_hash"]):
                values, times = rows["scope_hash"].value_counts().flatten()
                counts.update(dict(zip(values.to_pylist(), times.to_pylist(), strict=True)))
            return counts

        return self.reading(self.latest(), count)

    def _survey(self, snapshot: Snapshot, numbers: list[int]) -> dict[int, frozenset[int] | None]:
        with self._surveying:
            unknown = [snapshot.get_fragment(number) for number in numbers if number not in self._scopes_in]
            fragments = [fragment for fragment in unknown if fragment is not None]
            if fragments:
                self._learn(snapshot, fragments)
            return {number: self._scopes_in[number] for number in numbers}

    def _learn(self, snapshot: Snapshot, fragments: list[LanceFragment]) -> None:
        found = defaultdict(set)
        if small := [fragment for fragment in fragments if fragment.physical_rows <= SMALL_FRAGMENT_ROWS]:
            rows = snapshot.scanner(columns=["scope_hash"], fragments=small, with_row_address=True).to_table()
            for address, scope in zip(
                rows["_rowaddr"].to_pylist(), rows["scope_hash"].to_pylist(), strict=True
            ):
                found[address >> 32].add(scope)
        present = set(snapshot.fragment_ids())
        self._scopes_in = {number: scopes for number, scopes in self._scopes_in.items() if number in present}
        for fragment in fragments:
            scopes = found.get(fragment.fragment_id)
            self._scopes_in[fragment.fragment_id] = frozenset(scopes) if scopes else None
