"""Walking through a store's scopes in the order of their ids."""

import heapq
import sys
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from cluster.concurrency.cache import Cache
from cluster.store import START, Position, Shard, Store, scope_hash
from schemas.storage.records import ScopeRecord
from schemas.storage.tombstones import by_scope, pseudonym

PYTHON_BYTES_PER_SCOPE = 200  # its number, headers, a dictionary slot and a list entry


class _Roll(NamedTuple):
    """One shard's scopes. Never changed, so that threads can share it."""

    position: Position
    bodies: dict[str, tuple[int, bytes]]
    """Each with its sequence number."""
    ids: list[str]
    moved: frozenset[int] = frozenset()


class Directory:
    def __init__(self, store: Store, cache: Cache[Any]) -> None:
        self._store = store
        self._cache = cache

    def scopes(self, after: str, among: frozenset[str] | None = None) -> Iterator[tuple[str, ScopeRecord]]:
        """Blocks."""
        store, hashes = self._store, set(map(scope_hash, among or ()))
        rolls = [
            self._roll(shard)
            for shard in set(store.shards() if among is None else map(store.home_of, hashes))
        ]
        moved = [hash_ for roll in rolls for hash_ in roll.moved if among is None or hash_ in hashes]
        rolls += [self._roll(store.own_table(hash_)) for hash_ in moved]
        for scope_id, body in heapq.merge(*(_walk(roll, after, among) for roll in rolls)):
            yield scope_id, ScopeRecord.decode(body)

    def _roll(self, shard: Shard) -> _Roll:
        roll = self._read_roll(shard)
        if not shard.damaged_versions:
            return roll
        # The commit that cannot be read may have erased one of them.
        wipes = by_scope(tombstone for tombstone in self._store.tombstones.read()[0] if not tombstone.family)
        kept = {
            id_: (seq, body)
            for id_, (seq, body) in roll.bodies.items()
            if not any(
                t.covers(ScopeRecord.decode(body).incarnation, seq) for t in wipes.get(pseudonym(id_), ())
            )
        }
        return roll._replace(bodies=kept, ids=sorted(kept))

    def _read_roll(self, shard: Shard) -> _Roll:
        roll: _Roll = self._cache.peek(shard) or _Roll(START, {}, [])
        snapshot = shard.latest()
        if roll.position.version < snapshot.version:
            if (moved := shard.moved(snapshot)) != roll.moved:
                roll = _Roll(START, {}, [])
            newer = shard.read_scope_records(snapshot, roll.position)
            if not all(body for _, body in newer.values()):  # an erasure, which may no longer name its scope
                everything = shard.read_scope_records(snapshot) if roll.bodies else newer
                roll, newer = _Roll(START, {}, []), {id_: own for id_, own in everything.items() if own[1]}
            if newer:
                bodies = roll.bodies | {
                    id_: max(own, roll.bodies.get(id_, own)) for id_, own in newer.items()
                }
                roll = roll._replace(
                    bodies=bodies, ids=sorted([*roll.ids, *(newer.keys() - roll.bodies.keys())])
                )
            if shard.fragment_map.moved != moved:  # the records that were read may lack one more
                return self._read_roll(shard)
            roll = roll._replace(position=Position.of(snapshot), moved=moved)
            nbytes = sum(sys.getsizeof(id_) + len(body) for id_, (_, body) in roll.bodies.items())
            self._cache.put(shard, roll, nbytes + PYTHON_BYTES_PER_SCOPE * len(roll.ids))
        return roll


def _walk(roll: _Roll, after: str, among: frozenset[str] | None) -> Iterator[tuple[str, bytes]]:
    ids = roll.ids if among is None else sorted(roll.bodies.keys() & among)
    for place in range(bisect_right(ids, after), len(ids)):
        yield ids[place], roll.bodies[ids[place]][1]
