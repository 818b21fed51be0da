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
from cluster.writes.draft import Draft
from retrieval.analysis import load_analyzer
from retrieval.passages.projection import Passage, passages_of
from schemas.errors import ScopefuseError
from schemas.families import FAMILIES
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tables import ARTIFACT_ENTRY, ERASURE_ENTRY, MIGRATED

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

    def __init__(self, embeds: bool) -> None:
        self.embeds = embeds
        self._model: ModelInfo | None = None
        self._is_default_model = False
        self._vectors: dict[str, bytes] = {}
        self._tokens: dict[tuple[str, str], str] = {}

    def texts_to_embed(self, draft: Draft) -> TextsToEmbed | None:
        """`embed_texts` must get them before `rows` can be called."""
        missing = self._missing(draft, self._embedded_texts(_new_passages(draft)))
        return TextsToEmbed(self, draft.require_scope(), missing) if missing else None

    def supply(self, model: ModelInfo, is_default: bool, vectors: dict[str, bytes]) -> None:
        self._is_default_model = is_default
        if model != self._model:
            self._model, self._vectors = model, {}
        self._vectors.update(vectors)

    def rows(self, draft: Draft) -> list[LogRow]:
        common = {"scope_id": draft.scope_id, "scope_hash": scope_hash(draft.scope_id), "seq": draft.seq}
        if draft.erased:
            subject = dict(zip(("family", "artifact_id"), draft.erased, strict=True))
            body, state = orjson.dumps({"erased_at": draft.now}), draft.tombstone and draft.tombstone.encode()
            return [common | subject | {"entry": ERASURE_ENTRY, "body": body, "state": state}]
        revised = _new_passages(draft)
        if texts := self._embedded_texts(revised):
            self._settle_model(draft, texts)

        record = draft.require_scope()
        failpoint("write.before_tokenize", draft.scope_id)
        rows = []
        if record is not draft.base.record:
            rows.append(scope_row(draft.scope_id, draft.seq, record))
        for key, artifact in draft.changed.items():
            row = common | artifact_columns(artifact)
            if key in revised:
                row["analyzer"] = record.analyzer
                row["tokens"] = [self._tokenize(record, passage) for passage in revised[key]]
            elif draft.is_migration:
                row["analyzer"] = MIGRATED
            if key in revised and self.embeds and FAMILIES[artifact.family].has_vectors:
                row |= {"model": record.model, "vectors": [self._vectors[p.to_embed] for p in revised[key]]}
            rows.append(row)
        return rows

    def _embedded_texts(self, revised: dict[tuple[str, str], list[Passage]]) -> list[str]:
        keys = [key for key in revised if self.embeds and FAMILIES[key[0]].has_vectors]
        return list(dict.fromkeys(passage.to_embed for key in keys for passage in revised[key]))

    def _missing(self, draft: Draft, texts: list[str]) -> list[str]:
        named = draft.record and draft.record.model
        has_model = self._model and (named == self._model.id if named else self._is_default_model)
        return [text for text in texts if not has_model or text not in self._vectors]

    def _settle_model(self, draft: Draft, texts: list[str]) -> None:
        """A scope's first vectors fix its model and their width."""
        if self._model is None or self._missing(draft, texts):
            raise TextsChanged
        record = draft.require_scope()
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


def _new_passages(draft: Draft) -> dict[tuple[str, str], list[Passage]]:
    return {key: passages_of(a) for key, a in draft.changed.items() if _is_new_revision(draft, a)}


def _is_new_revision(draft: Draft, artifact: Artifact) -> bool:
    before = draft.base.head(artifact.family, artifact.artifact_id)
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
        "context": orjson.dumps(artifact.context),
    }
