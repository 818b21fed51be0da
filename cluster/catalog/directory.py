"""Listing a store's scopes in the order of their ids."""

import heapq
import itertools
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from cluster.concurrency.cache import Cache
from cluster.store import START, LogTable, Position, Store
from schemas.storage.records import ScopeRecord
from schemas.storage.tombstones import by_scope, pseudonym

PYTHON_BYTES_PER_SCOPE = 200  # its number, headers, a dictionary slot and a list entry


class _TableScopes(NamedTuple):
    """Never changed, so that threads can share it."""

    position: Position
    records: dict[str, tuple[int, bytes]]
    """Encoded, each with its sequence number."""
    sorted_ids: list[str]

    def entries(
        self, after: str, named: frozenset[str], prefix: str | None
    ) -> Iterator[tuple[str, int, bytes]]:
        """A named id that also has the prefix comes twice."""
        by_name = sorted(id_ for id_ in self.records.keys() & named if id_ > after)
        for id_ in heapq.merge(by_name, () if prefix is None else self._starting_with(prefix, after)):
            yield id_, *self.records[id_]

    def _starting_with(self, prefix: str, after: str) -> Iterator[str]:
        ids = self.sorted_ids
        for number in range(max(bisect_left(ids, prefix), bisect_right(ids, after)), len(ids)):
            if not ids[number].startswith(prefix):
                return
            yield ids[number]


class Directory:
    def __init__(self, store: Store, cache: Cache[Any]) -> None:
        self._store = store
        self._cache = cache

    def scopes(
        self, after: str, *, named: frozenset[str] = frozenset(), prefix: str | None = ""
    ) -> Iterator[tuple[str, ScopeRecord]]:
        """The named scopes, and those whose ids start with the prefix unless it is None. Blocks."""
        if prefix is None and not named:
            return
        # Scopes are placed by their hash, so any table may hold some with the prefix.
        tables = self._store.log_tables(named if prefix is None else ())
        merged = heapq.merge(*(self._scopes_in(table).entries(after, named, prefix) for table in tables))
        for scope_id, found in itertools.groupby(merged, lambda entry: entry[0]):
            yield scope_id, ScopeRecord.decode(max(found)[2])

    def _scopes_in(self, table: LogTable) -> _TableScopes:
        scopes = self._caught_up(table)
        if not table.damaged_versions:
            return scopes
        # The commit that cannot be read may have erased one of them.
        wipes = by_scope(tombstone for tombstone in self._store.tombstones.read()[0] if not tombstone.family)
        kept = dict(scopes.records)
        for id_, (seq, body) in scopes.records.items():
            if any(
                t.covers(ScopeRecord.decode(body).incarnation, seq) for t in wipes.get(pseudonym(id_), ())
            ):
                del kept[id_]
        return _TableScopes(scopes.position, kept, sorted(kept))

    def _caught_up(self, table: LogTable) -> _TableScopes:
        known: _TableScopes = self._cache.peek(table) or _TableScopes(START, {}, [])
        newer, position, is_complete = table.record_changes(known.position)
        if position == known.position:
            return known
        records, ids = ({}, []) if is_complete else known[1:]
        if newer:
            ids = sorted([*ids, *(newer.keys() - records.keys())])
            records = records | {id_: max(record, records.get(id_, record)) for id_, record in newer.items()}
        scopes = _TableScopes(position, records, ids)
        nbytes = sum(sys.getsizeof(id_) + len(body) for id_, (_, body) in records.items())
        self._cache.put(table, scopes, nbytes + PYTHON_BYTES_PER_SCOPE * len(ids))
        return scopes
