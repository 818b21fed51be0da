"""Making the vectors that scopes lack, or moving scopes to another model."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Collection
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.models.embedders import can_use_a_gpu
from cluster.models.embedders.base import ModelInfo
from cluster.models.embedding import check_width
from cluster.models.failures import bad_text
from cluster.store import LogTable
from cluster.writes.rows import stored_vectors
from jobs.cutting import cut_long_memories
from jobs.reindex.sweep import reindex
from jobs.runtime.job import Job
from jobs.runtime.scopes import survey_tables
from jobs.runtime.worker import Worker
from retrieval.passages.projection import Passage
from schemas.errors import SetupError, invalid
from schemas.families import FAMILIES
from schemas.storage.records import GIVEN_VECTORS, OtherModel, ScopeRecord

Covers = Literal["its own scopes", "those without a model too", "all scopes"]


def backfill(job: Job, name: str | None, switches: bool, only: Collection[str]) -> dict[str, Any]:
    """Without a name, each scope gets the vectors that it lacks from its own model, and long memories are cut."""
    listed = job.settings.embedding_models()
    if name is not None:
        name, _ = job.settings.embedding_named(name)
        if switches and name not in listed:
            reason = (
                f"the settings do not list {name!r}, so no server could search a scope that switched to it"
            )
            raise invalid(
                ["--embedding"], f"{reason}; add it under `embeddings`, or only prepare with --no-switch"
            )
        return {"models": [name], **reindex(job, _reindexing(job, name, "all scopes", switches), only)}
    if not listed:
        raise invalid(["embedding"], "no embedding model is set")

    tally = Counter(records=0, scopes=0, cut=0)
    default, *others = listed
    reindexings = [_reindexing(job, default, "those without a model too", switches)]
    reindexings += [_reindexing(job, other, "its own scopes", switches) for other in others]

    if switches:  # first, so that no text is embedded both whole and cut
        tally.update(cut_long_memories(job, reindexings, only))
    for reindexing in reindexings:
        tally.update(reindex(job, reindexing, only))
    for _, strays in survey_tables(job, only, lambda _: functools.partial(_without_a_model, reindexings)):
        for scope_id, model_name in strays.items():
            reason = f"the settings do not list its model, {model_name!r}"
            if model_name in listed:
                reason = f"{model_name!r} has changed since it made the scope's vectors"
                reason += "; name it with --embedding to make them anew"
            job.fail(reason, scope=scope_id)
    return {"models": list(listed), **tally}


def _without_a_model(
    reindexings: list["Embedding"], _: LogTable, records: dict[str, ScopeRecord]
) -> dict[str, str | None]:
    """The scopes whose model is not at hand, each with its name."""
    return {
        scope_id: record.model_name
        for scope_id, record in records.items()
        if record.model != GIVEN_VECTORS and not any(each.concerns(record) for each in reindexings)
    }


def _reindexing(job: Job, name: str, covers: Covers, switches: bool) -> "Embedding":
    wants_gpus = can_use_a_gpu(job.settings.embedding_named(name)[1])
    return Embedding(job.driver.embedder(name).info, covers, switches, wants_gpus)


@dataclasses.dataclass(frozen=True)
class Embedding:
    model: ModelInfo
    covers: Covers
    switches: bool
    wants_gpus: bool

    producer_column: ClassVar = "model"
    families: ClassVar = [name for name, family in FAMILIES.items() if family.has_vectors]
    few_records: ClassVar = 2_000
    task_sizes: ClassVar = 16, 2048

    @property
    def producer(self) -> str:
        return self.model.id

    @property
    def stage(self) -> str:
        return f"Embedding with {self.model.name}"

    def concerns(self, record: ScopeRecord) -> bool:
        if record.model == GIVEN_VECTORS:
            return False
        if record.model is None:
            return self.covers != "its own scopes"
        return record.model == self.producer or self.covers == "all scopes"

    def prepare(self, worker: Worker) -> None:
        worker.embedder(self.model.name)

    def make(self, worker: Worker, records: list[list[Passage]]) -> list[list[bytes]]:
        if (embedder := worker.embedder(self.model.name)).info.id != self.producer:
            raise SetupError(
                f"the files of the model {self.model.name!r} differ between the cluster's machines"
            )
        texts = [passage.to_embed for passages in records for passage in passages]
        matrix = worker.wait_for(embedder.embed(texts, "passage"))
        if not np.isfinite(matrix).all():
            raise bad_text("the model gave a vector that is all zero or not finite")
        vectors = iter(stored_vectors(matrix))
        return [list(itertools.islice(vectors, len(passages))) for passages in records]

    def while_preparing(self, record: ScopeRecord, made: pa.Array) -> ScopeRecord:
        narrowest, widest = (n // 4 for n in pc.min_max(pc.binary_length(made.flatten())).as_py().values())
        for width in (narrowest, widest):
            check_width(width, self._width_in(record) or narrowest)
        if record.model == self.producer:
            return dataclasses.replace(record, width=widest)
        return self._set_aside(record, OtherModel(name=self.model.name, width=widest, state="preparing"))

    def when_ready(self, record: ScopeRecord) -> ScopeRecord:
        width = self._width_in(record)
        others = {model: other for model, other in record.other_models.items() if model != self.producer}
        if record.model == self.producer:  # a write may have given it the model meanwhile
            return dataclasses.replace(record, other_models=others)
        if not self.concerns(record) or (width is None and self.covers != "all scopes"):
            return record
        if not self.switches:
            return self._set_aside(record, OtherModel(name=self.model.name, width=width, state="prepared"))
        if record.model:
            others[record.model] = OtherModel(
                name=record.model_name or "", width=record.width, state="previous"
            )
        return dataclasses.replace(
            record, model=self.producer, model_name=self.model.name, width=width, other_models=others
        )

    def _width_in(self, record: ScopeRecord) -> int | None:
        other = record.other_models.get(self.producer)
        return record.width if record.model == self.producer else other["width"] if other else None

    def _set_aside(self, record: ScopeRecord, other: OtherModel) -> ScopeRecord:
        return dataclasses.replace(record, other_models=record.other_models | {self.producer: other})
