"""Turning a draft into rows of the log, with the tokens and vectors of its new revisions."""

import dataclasses
from collections import defaultdict
from typing import Any, NamedTuple

import orjson

from cluster.failpoints import failpoint
from cluster.models.embedders.base import ModelInfo
from cluster.models.embedding import Vectors, check_width
from cluster.models.registry import Models
from cluster.store import scope_hash, scope_row
from cluster.store.tombstones import erasure_row
from cluster.writes.draft import Draft, Subject
from cluster.writes.inheritance import inherited_vectors, vector_keys
from retrieval.analysis import load_analyzer
from retrieval.passages.projection import Passage, passages_of
from schemas.errors import ScopefuseError
from schemas.families import FAMILIES
from schemas.storage.records import GIVEN_VECTORS, Artifact, ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY, FORMAT, MIGRATED

LogRow = dict[str, Any]

# More would hold up the event loops that pass a call on.
TEXTS_PER_CALL = 256
CHARACTERS_PER_CALL = 256_000


class TextsChanged(Exception):
    """Another write came first, and this one now has texts that have not been embedded."""


class TextsToEmbed(NamedTuple):
    builder: "RowBuilder"
    record: ScopeRecord
    """The scope's, which names its model."""
    texts: list[str]


class RowBuilder:
    """Belongs to one write, and keeps its tokens and vectors if the write has to be drafted again."""

    def __init__(self, wants_vectors: bool, has_models: bool = True) -> None:
        self._wants_vectors = wants_vectors
        self.embeds = wants_vectors and has_models
        self._default_model: ModelInfo | None = None
        self._vectors: defaultdict[str | None, dict[str, bytes]] = defaultdict(dict)
        """By model and then by `vector_keys`."""
        self._tokens: dict[tuple[str, str], str] = {}

    def texts_to_embed(self, draft: Draft) -> TextsToEmbed | None:
        """`embed_texts` must get them before `rows` can be called."""
        missing = self._missing(draft, self._vector_keys(draft)) if self._embeds_in(draft) else []
        return TextsToEmbed(self, draft.require_scope(), missing) if missing else None

    def supply(self, model: ModelInfo, is_default: bool, vectors: dict[str, bytes]) -> None:
        self._default_model = model if is_default else self._default_model
        self._vectors[model.id].update(vectors)

    def rows(self, draft: Draft) -> list[LogRow]:
        rows = [erasure_row(draft.scope_id, *erasure, draft.now) for erasure in draft.erased.items()]
        if rows and not draft.changed:
            return rows
        vectors = self._settle_vectors(draft)
        if (record := draft.require_scope()).format < FORMAT:
            record = draft.record = dataclasses.replace(record, format=FORMAT)
        failpoint("write.before_tokenize", draft.scope_id)
        if record is not draft.base.record:
            rows.append(scope_row(draft.scope_id, draft.seq, record))
        common = {"scope_id": draft.scope_id, "scope_hash": scope_hash(draft.scope_id), "seq": draft.seq}
        for subject, artifact in draft.changed.items():
            row = common | artifact_columns(artifact)
            if _is_new_revision(draft, artifact):
                row["analyzer"] = record.analyzer
                row["tokens"] = [self._tokenize(record, passage) for passage in passages_of(artifact)]
            elif draft.is_migration:
                row["analyzer"] = MIGRATED
            if subject in vectors:
                row |= {"model": record.model, "vectors": vectors[subject]}
            rows.append(row)
        return rows

    def _embeds_in(self, draft: Draft) -> bool:
        return self.embeds and self._model_of(draft) != GIVEN_VECTORS

    def _model_of(self, draft: Draft) -> str | None:
        return (draft.record and draft.record.model) or (self._default_model and self._default_model.id)

    def _vector_keys(self, draft: Draft) -> dict[Subject, list[str]]:
        model = self._model_of(draft)
        return {
            subject: vector_keys(artifact, model)
            for subject, artifact in draft.changed.items()
            if FAMILIES[artifact.family].has_vectors and _is_new_revision(draft, artifact)
        }

    def _missing(self, draft: Draft, keys: dict[Subject, list[str]]) -> list[str]:
        """After taking over what the replaced revisions have."""
        at_hand = self._vectors[self._model_of(draft)]
        missing = dict.fromkeys(key for own in keys.values() for key in own if key not in at_hand)
        if missing and (model := draft.require_scope().model):
            at_hand.update(inherited_vectors(draft, model, missing))
        if missing and not draft.embeds_unchanged_texts:
            heads, model = draft.replaced, self._model_of(draft)
            changed = (
                own for s, own in keys.items() if not (head := heads[s]) or own != vector_keys(head, model)
            )
            missing = dict.fromkeys(key for own in changed for key in own)
        return [key for key in missing if key not in at_hand]

    def _settle_vectors(self, draft: Draft) -> dict[Subject, list[bytes]]:
        """Those of the new revisions that have all of theirs. A scope's first fix its model and their width."""
        record, model = draft.require_scope(), self._model_of(draft)
        if not (self.embeds or record.model) or not (keys := self._vector_keys(draft)):
            return {}
        if self._missing(draft, keys) and self._embeds_in(draft):
            raise TextsChanged
        if model == GIVEN_VECTORS and self._wants_vectors and not all(keys.values()):
            reason = "this is a scope of given vectors, so each text needs its own; write it through the memory routes"
            raise ScopefuseError("invalid_request", f"cannot embed the new records: {reason}")
        at_hand = self._vectors[model]
        complete = {
            subject: own for subject, own in keys.items() if own and all(key in at_hand for key in own)
        }
        draft.vectors |= {key: at_hand[key] for own in complete.values() for key in own}
        widths = list(dict.fromkeys(len(vector) // 4 for vector in draft.vectors.values()))
        for width in widths:
            check_width(width, record.width or widths[0])
        if record.width is None and widths:
            name = record.model_name or (self._default_model and self._default_model.name)
            draft.record = dataclasses.replace(record, model=model, model_name=name, width=widths[0])
        return {subject: [at_hand[key] for key in own] for subject, own in complete.items()}

    def _tokenize(self, record: ScopeRecord, passage: Passage) -> str:
        key = record.analyzer, passage.lexical
        if key not in self._tokens:
            self._tokens[key] = " ".join(load_analyzer(record.analyzer).tokens(passage.lexical))
        return self._tokens[key]


async def embed_texts(models: Models, requests: list[TextsToEmbed], scope_id: str = "") -> None:
    """Supply each builder, within that scope's share of the model. A job's scopes share calls, and name none."""
    by_model = defaultdict(list)
    for request in requests:
        if model := await models.for_scope(request.record):
            by_model[model].append(request)
        elif await models.listed():
            reason = await models.why_none_for(request.record)
            raise ScopefuseError("invalid_request", f"cannot embed the new records: {reason}")
        else:
            request.builder.embeds = False
    for model, served in by_model.items():
        texts = [text for request in served for text in request.texts]
        vectors: dict[str, bytes] = {}
        size = max(1, min(TEXTS_PER_CALL, CHARACTERS_PER_CALL * len(texts) // sum(map(len, texts))))
        for start in range(0, len(texts), size):
            share = texts[start : start + size]
            made = await models.embedding.embed_passages(model.id, share, scope_id)
            vectors.update(zip(share, stored_vectors(made), strict=True))
        for request in served:
            request.builder.supply(model, not request.record.model, {t: vectors[t] for t in request.texts})


def stored_vectors(vectors: Vectors) -> list[bytes]:
    return [vector.tobytes() for vector in vectors.astype("<f4")]


def _is_new_revision(draft: Draft, artifact: Artifact) -> bool:
    before = draft.replaced[artifact.family, artifact.artifact_id]
    return before is None or before.revision != artifact.revision


def artifact_columns(artifact: Artifact) -> LogRow:
    return {
        "entry": ARTIFACT_ENTRY,
        "family": artifact.family,
        "artifact_id": artifact.artifact_id,
        "revision": artifact.revision,
        "body": artifact.encode(),
        "state": artifact.state,
        "kind": artifact.content.get("kind"),
        "tags": artifact.tags,
        "context": orjson.dumps(
            artifact.context | ({"expires": expires} if (expires := artifact.expires) else {})
        ),
    }
