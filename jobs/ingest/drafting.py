"""Turning items into a shard's rows, without holding up the shard."""

from collections.abc import Iterable
from typing import NamedTuple

import orjson
import pyarrow as pa

from cluster.catalog.floors import NO_FLOOR, Floor
from cluster.models.embedding import Embedders
from cluster.models.registry import Models
from cluster.tables.analyzers import learn_analyzer
from cluster.writes.batch import put_batch
from cluster.writes.draft import Draft
from cluster.writes.rows import RowBuilder, embed_texts
from jobs.runtime.worker import Worker
from schemas.api.artifacts import CheckedItem
from schemas.storage import tables
from schemas.storage.records import GIVEN_VECTORS, Artifact, ScopeRecord


class ScopeBatch(NamedTuple):
    """Some items of one scope and family, and what the scope held of them."""

    scope_id: str
    record: ScopeRecord | None
    heads: dict[str, bytes]
    encoded_items: bytes
    floors: dict[str, Floor]
    """By id, for those that erasures bear on."""
    now: str
    """When its first item counts as written."""
    seq: int = 0
    """The commit sets the real one."""

    def items(self) -> list[CheckedItem]:
        return list(orjson.loads(self.encoded_items))

    def prefetch(self, family: str, ids: Iterable[str]) -> None:
        """It holds them all."""

    def head_count(self) -> int:
        return len(self.heads)

    def floor(self, family: str, artifact_id: str) -> Floor:
        return self.floors.get(artifact_id, NO_FLOOR)

    def stored_head(self, family: str, artifact_id: str) -> Artifact | None:
        body = self.heads.get(artifact_id)
        return None if body is None else Artifact.decode(body)


class DraftedRows(NamedTuple):
    rows: pa.Table
    """Of artifacts."""
    records: dict[str, ScopeRecord]
    """The one that each scope's rows were made for."""
    for_the_engine: frozenset[str] = frozenset()
    """The scopes that need an ordinary write: to erase an id that has expired, or to take given vectors over."""


def draft_rows(parts: list[ScopeBatch], default_analyzer: str, embed: bool, worker: Worker) -> DraftedRows:
    drafts = {
        Draft(part.scope_id, part, default_analyzer, None, part.now): RowBuilder(embed) for part in parts
    }
    for draft, part in zip(drafts, parts, strict=True):
        put_batch(part.items(), draft)
        learn_analyzer(worker.store, draft.require_scope().analyzer)
    if embed and (texts := [t for draft, builder in drafts.items() if (t := builder.texts_to_embed(draft))]):
        worker.wait_for(embed_texts(Models(Embedders(worker.listed_embedders())), texts))
    rows = [row for draft, builder in drafts.items() for row in builder.rows(draft)]
    artifacts = [row for row in rows if row["entry"] == tables.ARTIFACT_ENTRY]
    records = {draft.scope_id: draft.require_scope() for draft in drafts}
    return DraftedRows(
        pa.Table.from_pylist(artifacts, tables.SHARD),
        records,
        frozenset(d.scope_id for d in drafts if d.erased or records[d.scope_id].model == GIVEN_VECTORS),
    )
