"""What a reindexing job makes: the tokens of one analyzer, or the vectors of one model."""

from typing import ClassVar, NamedTuple, Protocol

import orjson
import pyarrow as pa

from cluster.failpoints import failpoint
from cluster.models.failures import is_bad_text
from jobs.runtime.worker import Worker
from retrieval.passages.projection import Passage, passages_of
from schemas.errors import ScopefuseError, SetupError
from schemas.storage import tables
from schemas.storage.records import ScopeRecord


class Reindexing(Protocol):
    """Small, since it travels with every task."""

    producer_column: ClassVar[str]
    families: ClassVar[list[str]]
    few_records: ClassVar[int]
    """Up to here the work takes less time than starting Ray."""
    task_sizes: ClassVar[tuple[int, int]]
    """The fewest and the most records that are worth a commit."""

    @property
    def producer(self) -> str: ...

    @property
    def stage(self) -> str: ...

    @property
    def wants_gpus(self) -> bool: ...

    def concerns(self, record: ScopeRecord) -> bool: ...

    def prepare(self, worker: Worker) -> None: ...

    def make(self, worker: Worker, records: list[list[Passage]]) -> list[list[str]] | list[list[bytes]]:
        """An element for each passage of each record."""

    def while_preparing(self, record: ScopeRecord, made: pa.Array) -> ScopeRecord: ...

    def when_ready(self, record: ScopeRecord) -> ScopeRecord: ...


class Made(NamedTuple):
    passages: pa.Array
    """Null for a record that failed."""
    failures: dict[int, str]
    blocking: list[int]
    """The failures that keep their scope from switching. A text that the model will never take does not."""


class _Texts:
    """A whole `Artifact` takes half as long to build as its text takes to tokenize."""

    def __init__(self, body: bytes) -> None:
        fields = orjson.loads(body)
        self.family, self.content, self.layers = fields["family"], fields["content"], fields["layers"]
        self.memory = fields.get("memory")


def make_passages(reindexing: Reindexing, bodies: pa.Array, worker: Worker) -> Made:
    failures, blocking = {}, []

    def attempt(start: int, share: list[bytes | None]) -> list[object]:
        """Halves a share that fails, to find the records at fault. None is one that has been erased."""
        try:
            records = [passages_of(_Texts(body)) if body else [] for body in share]
            failpoint("reindex.before_make", records)
            return list(reindexing.make(worker, records))
        except SetupError:
            raise
        except Exception as error:
            if isinstance(error, ScopefuseError) and not is_bad_text(error):  # no fault of any record
                raise
            if len(share) == 1:
                failures[start] = str(error) if isinstance(error, ScopefuseError) else repr(error)
                if not is_bad_text(error):
                    blocking.append(start)
                return [None]
        half = len(share) // 2
        return attempt(start, share[:half]) + attempt(start + half, share[half:])

    column = tables.SHARD.field(tables.PASSAGES_BY_PRODUCER[reindexing.producer_column])
    return Made(pa.array(attempt(0, bodies.to_pylist()), column.type), failures, blocking)
