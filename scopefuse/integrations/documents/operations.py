"""Finding and deleting any number of documents."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, TypedDict

from scopefuse.client.encoding import refuse_unknown
from scopefuse.client.errors import invalid_argument
from scopefuse.client.exchange import Operation
from scopefuse.client.memories import Hit, Memory, Span, Time, Vector, Where, checked_id
from scopefuse.client.operations import changing, reading
from scopefuse.integrations.connection import all_pages
from scopefuse.integrations.documents.filters import all_of

HITS_PER_SEARCH = 100
MOST_HITS = 10_000  # as many values as a filter may hold
IDS_PER_REQUEST = 1000  # even the longest then fit its body


class SearchOptions(TypedDict, total=False):
    """Those of `Client.search` that make sense for documents."""

    mode: Literal["auto", "text", "vector", "hybrid"]
    profile: str
    min_score: float
    fill: bool
    also: list[str]
    max_chars: int
    now: Time


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    refuse_unknown(options, SearchOptions)
    return dict(options)


def checked_count(count: object, parameter: str) -> int:
    if not (isinstance(count, int) and 0 <= count <= MOST_HITS):
        raise invalid_argument(parameter, f"must be a whole number from 0 to {MOST_HITS:,}")
    return count


def nearest(
    scope: str,
    query: str | None,
    count: int,
    where: Where,
    options: Mapping[str, Any],
    vector: Vector | None = None,
) -> Operation[list[Hit]]:
    """The frameworks expect `count` documents, so `fill` is on. Each further search leaves out what is found."""
    options = {"fill": True, **checked_options(options)}
    if count > HITS_PER_SEARCH and (options.get("also") or options.get("max_chars") or not options["fill"]):
        reason = f"at most {HITS_PER_SEARCH} documents can be asked for with also, max_chars or fill=False"
        raise invalid_argument("limit", reason)
    found: list[Hit] = []
    while limit := min(count - len(found), HITS_PER_SEARCH):
        unseen = {"id": {"$nin": [hit.id for hit in found]}} if found else {}
        hits = yield from reading.search(
            scope, query, limit=limit, where=all_of([where, unseen]) or None, vector=vector, **options
        )
        if hits.went_without:  # a list of documents has no place to say so
            warnings.warn(
                f"scopefuse searched in a degraded way: {', '.join(hits.went_without)}", stacklevel=1
            )
        found += hits
        if len(hits) < limit:
            break
    if options["fill"] and not (options.get("min_score") or options.get("max_chars")):
        for each in (scope, *(options.get("also") or ())):
            found += yield from _unranked(each, where, found, count - len(found))
    return found


def _unranked(scope: str, where: Where, found: list[Hit], count: int) -> Operation[list[Hit]]:
    """No search ranks a memory that lacks the query's words and is in a script that the model does not cover."""
    unseen = {"id": {"$nin": [hit.id for hit in found if hit.scope == scope]}}
    memories = yield from all_pages(reading.list_(scope, all_of([where, unseen]), limit=count))
    return [Hit(**vars(each), scope=scope, score=0.0, passage=Span(0, len(each.text))) for each in memories]


def by_ids(scope: str, ids: Iterable[str]) -> Operation[list[Memory]]:
    """Those that exist, in the order asked for."""
    memories: list[Memory] = []
    for some in _in_parts(ids):
        listed = yield from all_pages(reading.list_(scope, {"id": {"$in": some}}))
        known = {memory.id: memory for memory in listed}
        memories += (known[id_] for id_ in some if id_ in known)
    return memories


def delete_ids(scope: str, ids: Iterable[str], where: Where) -> Operation[None]:
    for some in _in_parts(ids):
        yield from changing.delete_where(scope, all_of([{"id": {"$in": some}}, where]))


def _in_parts(ids: Iterable[str]) -> Iterator[list[str]]:
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise invalid_argument("ids", "must be a list, such as ['doc-1']")
    distinct = list(dict.fromkeys(checked_id(id_, f"ids.{number}") for number, id_ in enumerate(ids)))
    return (distinct[start : start + IDS_PER_REQUEST] for start in range(0, len(distinct), IDS_PER_REQUEST))
