"""Cases from the query log."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

import orjson

from cluster.store import Snapshot, Store, scan
from cluster.store.entries import tuples
from cluster.tables.query_log import unexpired
from jobs.replay.cases import Case, Cases, Past
from jobs.runtime.scratch import scratch_database
from schemas.api.search import MemorySearchRequest
from schemas.errors import invalid
from schemas.storage.query_log import LoggedSearch


def logged_cases(store: Store, family: str | None, only: Collection[str]) -> Cases:
    """Feedback is only taken for a logged search, and expires with it."""
    table = store.queries
    if not (total := table.read_latest(lambda kept: kept.count_rows(unexpired("search", only)))):
        raise invalid([], "the query log holds no such search; turn on `query_log`, or give --queries")
    feedback = _read_feedback(store, only)

    def each() -> Iterator[Case]:
        for search_id, body in _read_searches(store, only):
            logged = LoggedSearch.decode(body.encode())
            if family not in (None, logged.family):
                continue
            request = MemorySearchRequest.model_validate_json(logged.request)
            pins = logged.searched or [(logged.scope_id, logged.incarnation, logged.seq)]
            past = Past(pins, logged.clock, [(key, n, score) for key, n, score in logged.results])
            yield Case(search_id, logged.scope_id, logged.family, request, feedback.get(search_id), past)

    def served_profile() -> str | None:
        counts = Counter(case.request.profile for case in each() if case.labels)
        return max(counts, key=counts.__getitem__, default=None)

    return Cases(each(), total, len(feedback), True, 0, served_profile)


def _read_searches(store: Store, scope_ids: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each search's id and `LoggedSearch`, by scope and then by time.

    They are first copied to a temporary file, since the log's own upkeep would not wait for a slow reader.
    """

    def copy(snapshot: Snapshot) -> None:
        database.executescript("DROP TABLE IF EXISTS searches; CREATE TABLE searches (hash, id, body)")
        for rows in scan(snapshot, ["scope_hash", "search_id", "search"], unexpired("search", scope_ids)):
            database.executemany("INSERT INTO searches VALUES (?, ?, ?)", tuples(rows))

    with scratch_database() as database:
        store.queries.read_latest(copy)
        yield from database.execute("SELECT id, body FROM searches ORDER BY hash, id")


def _read_feedback(store: Store, scope_ids: Collection[str]) -> dict[str, dict[str, int]]:
    """By search id. A later grade for an artifact replaces an earlier one."""
    columns = ["written_at", "search_id", "labels"]
    table, wanted = store.queries, unexpired("labels", scope_ids)
    pieces = table.read_latest(lambda kept: list(scan(kept, columns, wanted)))
    labels: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for _, search_id, given in sorted(row for rows in pieces for row in tuples(rows)):
        labels[search_id].update(orjson.loads(given))
    return dict(labels)
