"""Telling which rows of the query log speak of what has been erased."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from cluster.store import Snapshot, Store, Table, has_hash, scan, scope_hash
from cluster.store.entries import tuples
from cluster.store.erasures import marked
from cluster.tables.query_log import FLUSH_SECONDS, search_id_bound
from retrieval.merging import split_hit_key
from schemas.families import ATOMIC
from schemas.fields import microseconds
from schemas.storage.query_log import LoggedSearch
from schemas.storage.tombstones import pseudonym

# Searches that were under way may still reach the log.
LOG_DELAY_SECONDS = 2 * FLUSH_SECONDS
LOG_COLUMNS = ["scope_hash", "search_id", "search", "labels"]
OF_SEVERAL_SCOPES = '"searched":[['  # inside a JSON string the quotes would be escaped
WHOLE = ""  # in place of an artifact's id


class LoggedTraces:
    """An erasure covers the searches up to its time that returned its artifact, or searched its scope."""

    def __init__(self, log: Table, erasures: pa.Table, times: list[str]) -> None:
        self._hashes = set(map(scope_hash, erasures["scope_id"].unique().to_pylist()))
        newest = log.read_latest(functools.partial(self._newest_searches, min(map(microseconds, times))))

        @functools.cache
        def last_search(hash_: int, erased_seq: int, erased_at: str) -> str:
            by_clock = search_id_bound(microseconds(erased_at) + int(LOG_DELAY_SECONDS * 1e6))
            # The replica that logged a search may have had a faster clock than the one that erased.
            return max([by_clock, *(id_ for seq, id_ in newest[hash_].items() if seq < erased_seq)])

        self._last_searches: dict[tuple[int, str], str] = {}
        """By scope's hash and artifact's id."""
        for (scope_id, artifact_id, seq), time in zip(
            tuples(erasures, "scope_id", "artifact_id", "seq"), times, strict=True
        ):
            subject = scope_hash(scope_id), artifact_id
            self._last_searches[subject] = max(
                last_search(subject[0], seq, time), self._last_searches.get(subject, "")
            )
        self._scopes_searched: dict[str, list[int]] = {}
        """For their feedback, which is kept under the first scope but may name an artifact of any."""
        self._going: set[str] = set()
        """Their feedback goes too, since no later erasure could tell which scopes it speaks of."""
        log.read_latest(self._note_searches_of_several)

    def among(self, rows: pa.Table) -> pa.Array:
        suspects = pc.is_in(rows["scope_hash"], pa.array(self._hashes, pa.int64()))
        suspects = pc.or_(suspects, pc.match_substring(rows["search"], OF_SEVERAL_SCOPES).fill_null(False))
        suspects = pc.or_(
            suspects, pc.is_in(rows["search_id"], pa.array(list(self._scopes_searched), pa.string()))
        )
        return pa.array(marked(rows.select(LOG_COLUMNS), suspects, self._is_trace))

    def _is_trace(self, own_hash: int, search_id: str, search: str | None, labels: str) -> bool:
        if search is None:
            if search_id in self._going:
                return True
            hashes = [own_hash, *self._scopes_searched.get(search_id, ())]
            named = [(hash_, id_) for hash_ in hashes for id_ in orjson.loads(labels)]
        else:
            logged = LoggedSearch.decode(search.encode())
            hashes = [scope_hash(scope_id) for scope_id, _, _ in logged.searched] or [own_hash]
            named = [(hashes[n], id_) for n, id_ in (split_hit_key(result[0]) for result in logged.results)]
        subjects = [*named, *((hash_, WHOLE) for hash_ in (own_hash, *hashes))]
        return any(search_id <= self._last_searches.get(subject, "") for subject in subjects)

    def _newest_searches(self, since: int, snapshot: Snapshot) -> defaultdict[int, dict[int, str]]:
        """Of those dated after that time, the last id for each scope's hash and pinned sequence number."""
        newest: defaultdict[int, dict[int, str]] = defaultdict(dict)
        wanted = f"({_of_several_or(self._hashes)}) AND search IS NOT NULL AND search_id > '{search_id_bound(since)}'"
        for rows in scan(snapshot, ["search_id", "search"], wanted):
            for search_id, search in tuples(rows):
                logged = LoggedSearch.decode(search.encode())
                for scope_id, _, seq in [(logged.scope_id, "", logged.seq), *logged.searched]:
                    by_seq = newest[scope_hash(scope_id)]
                    by_seq[seq] = max(search_id, by_seq.get(seq, ""))
        return newest

    def _note_searches_of_several(self, snapshot: Snapshot) -> None:
        for rows in scan(snapshot, ["scope_hash", "search_id", "search"], _of_several_or(())):
            for own_hash, search_id, search in tuples(rows):
                hashes = [
                    scope_hash(scope_id) for scope_id, _, _ in LoggedSearch.decode(search.encode()).searched
                ]
                if not self._hashes.isdisjoint([own_hash, *hashes]):
                    self._scopes_searched[search_id] = hashes
                    if self._is_trace(own_hash, search_id, search, ""):
                        self._going.add(search_id)


def missed_searches(store: Store, snapshot: Snapshot) -> set[str]:
    """Those of several scopes that name what has been erased. A purge by a release of format 1 leaves them.

    The erasures have lost their names by then, so this goes by their tombstones.
    """
    erased: dict[tuple[int, str], int] = {}
    known: set[int] = set()
    missed, pinned = set(), {}
    for rows in scan(snapshot, ["search_id", "search"], _of_several_or(())):
        searches = {id_: LoggedSearch.decode(search.encode()) for id_, search in tuples(rows)}
        pins = {id_: [(scope_hash(s), seq) for s, _, seq in own.searched] for id_, own in searches.items()}
        if new := {hash_ for own in pins.values() for hash_, _ in own} - known:
            known |= new
            for tombstone in store.tombstones.read(hashes=new)[0]:
                if tombstone.family in (WHOLE, ATOMIC.name):  # one without its id counts as the whole scope's
                    subject = tombstone.scope_hash, tombstone.artifact
                    erased[subject] = max(tombstone.seq, erased.get(subject, 0))
        for search_id, own in pins.items() if erased else ():
            results = (split_hit_key(key) for key, _, _ in searches[search_id].results)
            named = [*((pin, WHOLE) for pin in own), *((own[n], pseudonym(id_)) for n, id_ in results)]
            if any(erased.get((hash_, name), 0) > seq for (hash_, seq), name in named):
                missed.add(search_id)
            pinned[search_id] = own
    for rows in scan(snapshot, ["search_id", "labels"], "labels IS NOT NULL") if pinned else ():
        for search_id, labels in tuples(rows):
            names = itertools.product(pinned.get(search_id, ()), map(pseudonym, orjson.loads(labels)))
            if any(erased.get((hash_, name), 0) > seq for (hash_, seq), name in names):
                missed.add(search_id)
    return missed


def _of_several_or(hashes: Collection[int]) -> str:
    return f"{has_hash(hashes)} OR search LIKE '%{OF_SEVERAL_SCOPES}%'"
