"""Walking through the heads of one family, from any point. It takes long enough to belong in a thread."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cluster.catalog.catalog import Catalog
from cluster.failpoints import failpoint
from schemas.fields import clock
from schemas.storage.records import Artifact

END_OF_TIME = datetime.max.replace(tzinfo=UTC)
HEADS_AT_ONCE = 256
SORTED_AT_ONCE = 4096


def by_id(catalog: Catalog, family: str, after: str = "") -> Iterator[tuple[str, Artifact]]:
    """Each head with its sort key, which can be given as `after` to go on from there."""
    return _walk(catalog, family, catalog.ordered(family, _ids), after)


def newest_first(catalog: Catalog, family: str, after: str = "") -> Iterator[tuple[str, Artifact]]:
    return _walk(catalog, family, catalog.ordered(family, _recencies), after)


def _ids(catalog: Catalog, family: str) -> list[str]:
    return _sorted_in_runs(list(catalog.heads.ids(family)))


def _recencies(catalog: Catalog, family: str) -> list[str]:
    ages = (
        (END_OF_TIME - datetime.fromisoformat(head.created_at), id_) for id_, head in by_id(catalog, family)
    )
    return _sorted_in_runs([f"{age // timedelta(microseconds=1):018} {id_}" for age, id_ in ages])


def _sorted_in_runs(keys: list[str]) -> list[str]:
    """One sort would hold the interpreter from start to end."""
    failpoint("listing.before_sort", len(keys))
    runs = [sorted(keys[start : start + SORTED_AT_ONCE]) for start in range(0, len(keys), SORTED_AT_ONCE)]
    return list(heapq.merge(*runs))


def _walk(catalog: Catalog, family: str, keys: list[str], after: str) -> Iterator[tuple[str, Artifact]]:
    for start in range(bisect_right(keys, after), len(keys), HEADS_AT_ONCE):
        # An id holds no space. Its artifact may have just been erased.
        by_id = {key.rpartition(" ")[2]: key for key in keys[start : start + HEADS_AT_ONCE]}
        for artifact_id, head in catalog.heads.fetch(family, by_id).items():
            if (artifact := head.artifact()).expiry > clock():
                yield by_id[artifact_id], artifact
