"""Moving scopes to another analyzer."""

import dataclasses
from collections import Counter
from collections.abc import Collection
from typing import Any, ClassVar

import pyarrow as pa

from cluster.tables.analyzers import learn_analyzer, load_dictionary, publish_analyzer, publish_upgrade
from jobs.reindex.sweep import reindex
from jobs.runtime.job import Job
from jobs.runtime.scopes import records_by_table
from jobs.runtime.worker import Worker
from retrieval.analysis import is_outdated, load_analyzer
from retrieval.passages.projection import Passage
from schemas.families import FAMILIES
from schemas.storage.records import ScopeRecord


def retokenize(job: Job, only: Collection[str]) -> dict[str, Any]:
    """To the settings' `analyzer`."""
    version = publish_analyzer(job.store, job.settings)
    tally = reindex(job, Analysis(version, f"Tokenizing with {job.settings.analyzer}"), only)
    return {"analyzer": job.settings.analyzer, "version": version, **tally}


def upgrade(job: Job, only: Collection[str]) -> dict[str, Any]:
    """Each scope with an outdated analyzer, to the current version of that one."""
    in_use = {record.analyzer for _, records in records_by_table(job, only) for record in records.values()}
    tally = Counter(records=0, scopes=0)
    versions = {old: publish_upgrade(job.store, old) for old in sorted(filter(is_outdated, in_use))}
    for old, new in versions.items():
        tally.update(reindex(job, Analysis(new, f"Tokenizing with {new}", replaces=old), only))
    return {"versions": versions, **tally}


@dataclasses.dataclass(frozen=True)
class Analysis:
    producer: str
    stage: str
    wants_gpus: bool = False
    replaces: str | None = None
    """The only version whose scopes it takes."""

    producer_column: ClassVar = "analyzer"
    families: ClassVar = list(FAMILIES)
    few_records: ClassVar = 20_000
    task_sizes: ClassVar = 64, 8192

    def concerns(self, record: ScopeRecord) -> bool:
        return record.analyzer != self.producer and self.replaces in (None, record.analyzer)

    def prepare(self, worker: Worker) -> None:
        learn_analyzer(worker.store, self.producer)
        load_dictionary(self.producer)

    def make(self, worker: Worker, records: list[list[Passage]]) -> list[list[str]]:
        learn_analyzer(worker.store, self.producer)
        tokens = load_analyzer(self.producer).tokens
        return [[" ".join(tokens(passage.lexical)) for passage in passages] for passages in records]

    def while_preparing(self, record: ScopeRecord, made: pa.Array) -> ScopeRecord:
        """No longer among the previous ones, which `compact --drop-previous` may drop."""
        previous = [version for version in record.previous_analyzers if version != self.producer]
        return dataclasses.replace(record, previous_analyzers=previous)

    def when_ready(self, record: ScopeRecord) -> ScopeRecord:
        previous = sorted({*record.previous_analyzers, record.analyzer} - {self.producer})
        return dataclasses.replace(record, analyzer=self.producer, previous_analyzers=previous)
