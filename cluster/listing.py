"""Walking through the heads of one family, from any place. It takes long enough to belong in a thread."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cluster.catalog import Catalog
from cluster.heads import Head
from schemas.records import Artifact

END_OF_TIME = datetime.max.replace(tzinfo=UTC)


def by_id(catalog: Catalog, family: str, after: str = "") -> Iterator[tuple[str, Artifact]]:
    """Each head with its place, which can be given as `after` to go on from there."""
    return _walk(catalog, family, catalog.ordered(family, _id), after)


def newest_first(catalog: Catalog, family: str, after: str = "") -> Iterator[tuple[str, Artifact]]:
    return _walk(catalog, family, catalog.ordered(family, _recency), after)


def _id(artifact_id: str, head: Head) -> str:
    return artifact_id


def _recency(artifact_id: str, head: Head) -> str:
    written = datetime.fromisoformat(head.artifact().created_at)
    return f"{(END_OF_TIME - written) // timedelta(microseconds=1):018} {artifact_id}"


def _walk(catalog: Catalog, family: str, places: list[str], after: str) -> Iterator[tuple[str, Artifact]]:
    heads = catalog.heads(family)
    for number in range(bisect_right(places, after), len(places)):
        place = places[number]
        # An id holds no space. Its artifact may have just been erased.
        if head := heads.get(place.rpartition(" ")[2]):
            yield place, head.artifact()
