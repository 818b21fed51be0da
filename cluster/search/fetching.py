"""Reading the revisions that a search has ranked."""

from cluster.catalog.heads import Head, body_bytes
from cluster.catalog.history import history
from cluster.concurrency.threads import COMPUTING, READING
from cluster.search.outcome import best_span_of
from cluster.search.retriever import PinnedScope
from cluster.store import Store
from retrieval.merging import hit_key, split_hit_key
from retrieval.pipeline import Retrieval
from retrieval.rescoring.selection import RescoredSelection
from schemas.errors import scope_not_found

RESCORED_BYTES = 64 * 2**10


async def fetch_and_rescore(
    store: Store, scopes: list[PinnedScope], retrieval: Retrieval, selection: RescoredSelection
) -> tuple[dict[str, Head], bool]:
    """Also whether the second stage would hold up the event loop with these heads."""
    heads: dict[str, Head] = {}
    nbytes = 0

    def read(some: dict[str, Head]) -> None:
        selection.note_traits(
            {
                key: head.traits(best_span_of(head, key, retrieval) if head.status().is_in_passages else None)
                for key, head in some.items()
            }
        )

    def text_of(key: str) -> str:
        return heads[key].text()[slice(*best_span_of(heads[key], key, retrieval))]

    while unread := selection.unread():
        heads |= (some := await fetch(store, scopes, retrieval, unread))
        nbytes += body_bytes(some.values())
        await COMPUTING.run_if(nbytes > RESCORED_BYTES, scopes[0].scope_id, read, some)
    await COMPUTING.run_if(nbytes > RESCORED_BYTES, scopes[0].scope_id, selection.rescore, text_of)
    return heads, nbytes > RESCORED_BYTES


async def fetch(
    store: Store, scopes: list[PinnedScope], retrieval: Retrieval, keys: list[str]
) -> dict[str, Head]:
    """Each one's revision that was ranked, unless it has since left search."""
    ranked: dict[str, int] = {}
    for ranking in retrieval.rankings.values():
        ranked.update(zip(ranking.artifact_ids, ranking.revisions, strict=True))
    if len(scopes) == 1:
        own = {key: ranked[key] for key in keys}
        return await _revisions(store, scopes[0], retrieval.plan.family.name, own)
    wanted: list[dict[str, int]] = [{} for _ in scopes]
    for key in keys:
        number, artifact_id = split_hit_key(key)
        wanted[number][artifact_id] = ranked[key]
    heads = {}
    for number, (scope, revisions) in enumerate(zip(scopes, wanted, strict=True)):
        fetched = await _revisions(store, scope, retrieval.plan.family.name, revisions)
        heads.update({hit_key(number, id_): head for id_, head in fetched.items()})
    return heads


async def _revisions(
    store: Store, scope: PinnedScope, family: str, wanted: dict[str, int]
) -> dict[str, Head]:
    scope_id, catalog = scope.scope_id, scope.catalog
    if catalog.incarnation != scope.record.incarnation:
        raise scope_not_found(scope_id)
    heads, replaced = {}, []
    for id_, head in (await catalog.fetch(family, wanted) if wanted else {}).items():
        status = head.status()
        if (status.eligible or scope.is_past) and not catalog.floors.was_erased_after(scope.seq, family, id_):
            if status.revision == wanted[id_]:
                heads[id_] = head
            else:
                replaced.append((id_, wanted[id_]))
    if replaced:
        earlier = await READING.run(scope_id, history, store, scope_id, family, replaced)
        heads |= {key[0]: earlier[key] for key in replaced if key in earlier}  # unless just erased
    return heads
