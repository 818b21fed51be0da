"""Turning a draft into rows of a shard, with the tokens and vectors of its new revisions."""

import dataclasses
from collections import defaultdict
from typing import Any

import orjson

from cluster.models.embedders.base import ModelInfo
from cluster.models.embedding import Vectors, check_width
from cluster.models.registry import Models
from cluster.store import scope_hash, scope_row
from cluster.writes.draft import Draft
from retrieval.analysis import load_analyzer
from retrieval.passages.projection import Passage, passages_of
from schemas.errors import ScopefuseError
from schemas.families import FAMILIES
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY, ERASURE_ENTRY, MIGRATED

Row = dict[str, Any]

# More would hold up the event loops that pass a call on.
TEXTS_PER_CALL = 256
CHARACTERS_PER_CALL = 256_000


class VectorsNeeded(Exception):
    """The write cannot be committed until these texts have been embedded for this scope."""

    def __init__(self, record: ScopeRecord, texts: list[str]) -> None:
        super().__init__()  # or the texts would be its message, and reach a log
        self.record = record
        self.texts = texts


class RowMaker:
    """Belongs to one write, and keeps its tokens and vectors from one attempt to the next."""

    def __init__(self, embed: bool) -> None:
        self.embed = embed
        self._model: ModelInfo | None = None
        self._vectors: dict[str, bytes] = {}
        self._tokens: dict[tuple[str, str], str] = {}

    def supply(self, model: ModelInfo, vectors: dict[str, bytes]) -> None:
        if model != self._model:
            self._model, self._vectors = model, {}
        self._vectors.update(vectors)

    def rows(self, draft: Draft) -> list[Row]:
        common = {"scope_id": draft.scope_id, "scope_hash": scope_hash(draft.scope_id), "seq": draft.seq}
        if draft.erased:
            subject = dict(zip(("family", "artifact_id"), draft.erased, strict=True))
            body, tombstone = orjson.dumps({"erased_at": draft.now}), draft.tombstone
            return [
                common
                | subject
                | {"entry": ERASURE_ENTRY, "body": body, "state": tombstone and tombstone.encode()}
            ]
        revised = {key: passages_of(a) for key, a in draft.changed.items() if _is_new_revision(draft, a)}
        embedded = {key for key in revised if self.embed and FAMILIES[key[0]].has_vectors}
        if embedded:
            self._settle_model(draft, [passage.embedded for key in embedded for passage in revised[key]])

        record = draft.require_scope()
        rows = []
        if record is not draft.base.record:
            rows.append(scope_row(draft.scope_id, draft.seq, record))
        for key, artifact in draft.changed.items():
            row = common | artifact_columns(artifact)
            if key in revised:
                row |= {
                    "analyzer": record.analyzer,
                    "tokens": [self._tokenize(record, p) for p in revised[key]],
                }
            elif draft.is_migration:
                row["analyzer"] = MIGRATED
            if key in embedded:
                row |= {"model": record.model, "vectors": [self._vectors[p.embedded] for p in revised[key]]}
            rows.append(row)
        return rows

    def _settle_model(self, draft: Draft, texts: list[str]) -> None:
        record = draft.require_scope()
        if self._model is None or record.model not in (None, self._model.id):
            raise VectorsNeeded(record, list(dict.fromkeys(texts)))
        if missing := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            raise VectorsNeeded(record, missing)
        widths = [len(self._vectors[text]) // 4 for text in texts]
        for width in set(widths):
            check_width(width, record.width or widths[0])
        if record.width is None:
            draft.record = dataclasses.replace(
                record, model=self._model.id, model_name=self._model.name, width=widths[0]
            )

    def _tokenize(self, record: ScopeRecord, passage: Passage) -> str:
        key = record.analyzer, passage.lexical
        if key not in self._tokens:
            self._tokens[key] = " ".join(load_analyzer(record.analyzer).tokens(passage.lexical))
        return self._tokens[key]


async def supply_vectors(
    models: Models, needs: list[tuple[RowMaker, VectorsNeeded]], scope_id: str = ""
) -> None:
    """In that scope's turns at the model. A job has a model to itself, and its scopes share calls."""
    by_model = defaultdict(list)
    for maker, need in needs:
        if model := await models.for_scope(need.record):
            by_model[model].append((maker, need.texts))
        elif await models.listed():
            reason = await models.why_none_for(need.record)
            raise ScopefuseError("invalid_request", f"cannot embed the new records: {reason}")
        else:
            maker.embed = False
    for model, takers in by_model.items():
        texts = [text for _, own in takers for text in own]
        vectors: dict[str, bytes] = {}
        size = max(1, min(TEXTS_PER_CALL, CHARACTERS_PER_CALL * len(texts) // sum(map(len, texts))))
        for start in range(0, len(texts), size):
            share = texts[start : start + size]
            made = await models.embedding.embed_passages(model.id, share, scope_id)
            vectors.update(zip(share, stored_vectors(made), strict=True))
        for maker, own in takers:
            maker.supply(model, {text: vectors[text] for text in own})


def stored_vectors(vectors: Vectors) -> list[bytes]:
    return [vector.tobytes() for vector in vectors.astype("<f4")]


def _is_new_revision(draft: Draft, artifact: Artifact) -> bool:
    before = draft.base.head(artifact.family, artifact.artifact_id)
    return before is None or before.revision != artifact.revision


def artifact_columns(artifact: Artifact) -> Row:
    return {
        "entry": ARTIFACT_ENTRY,
        "family": artifact.family,
        "artifact_id": artifact.artifact_id,
        "revision": artifact.revision,
        "body": artifact.encode(),
        "state": artifact.state,
        "kind": artifact.content.get("kind"),
        "tags": artifact.tags,
        "context": orjson.dumps(artifact.context),
    }
