"""Taking a revision's vectors over into the next, so that only a changed text is embedded again."""

from collections.abc import Collection

from cluster.catalog.catalog import Catalog
from cluster.catalog.history import vectors_of
from cluster.writes.draft import Draft
from retrieval.passages.projection import passages_of
from schemas.storage.records import GIVEN_VECTORS, Artifact


def vector_keys(artifact: Artifact, model: str | None) -> list[str]:
    """What each of its vectors is known by: the text, or the digest of a given one."""
    if model != GIVEN_VECTORS:
        return [passage.to_embed for passage in passages_of(artifact)]
    return (
        [artifact.memory["vector_digest"]] if artifact.memory and "vector_digest" in artifact.memory else []
    )


def inherited_vectors(draft: Draft, model: str, wanted: Collection[str]) -> dict[str, bytes]:
    """Those of the wanted ones that the revisions which this draft replaces have. Blocks, if there are any."""
    *earlier, catalog = draft.bases()
    drafts = [draft, *(state for state in earlier if isinstance(state, Draft))]
    drafts = [each for each in drafts if each.record and each.record.model == model]  # a wipe may lie between
    found = {key: each.vectors[key] for each in drafts for key in wanted if key in each.vectors}
    if not isinstance(catalog, Catalog) or not (left := set(wanted).difference(found)):
        return found
    keys: dict[str, dict[tuple[str, int], list[str]]] = {}
    for (family, id_), head in draft.replaced.items():
        if head and not left.isdisjoint(own := vector_keys(head, model)):
            keys.setdefault(family, {})[id_, head.revision] = own
    for family, of_family in keys.items():
        for revision, vectors in vectors_of(catalog.log, family, model, of_family):
            found.update(zip(of_family[revision], vectors, strict=True))
    return found
