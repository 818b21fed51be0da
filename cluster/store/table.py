"""A Lance table that is only appended to, by any number of processes, one commit after another."""

import functools
import math
import os
import time
import uuid
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeAlias

import lance
import pyarrow as pa
from lance.commit import CommitConflictError

from cluster.store.files import sync, taking_turns
from schemas.errors import ScopefuseError

Snapshot: TypeAlias = lance.LanceDataset

# Lance's defaults are 6 GiB and 1 GiB for each table.
CACHE_BYTES = 64 * 2**20
SESSION = lance.Session(CACHE_BYTES, CACHE_BYTES)  # type: ignore[attr-defined]
PROBE_TRUST_SECONDS = 1.0


class LostRace(Exception):
    """Another writer committed after the snapshot that a write was checked against."""


def table_exists(path: Path) -> bool:
    return any(path.glob("_versions/*.manifest"))


def create_table(path: Path, schema: pa.Schema) -> None:
    """Create the table if it is missing. Not to be raced: Lance creates by overwriting."""
    if not table_exists(path):
        lance.write_dataset(schema.empty_table(), path, data_storage_version="2.2", session=SESSION)
    (path / "data").mkdir(exist_ok=True)
    sync([path, *path.rglob("*")])


class Table:
    """Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._snapshot = lance.dataset(path, session=SESSION)
        self._checked_at = -math.inf
        self._synced_version = 0
        self._was_replaced = False

    def latest(self) -> Snapshot:
        checked_at = time.monotonic()
        snapshot = self._snapshot
        version = snapshot.latest_version
        if version < snapshot.version or self._was_replaced:
            self._was_replaced = True
            raise ScopefuseError(
                "internal_error", "the store was replaced while it was open; restart scopefuse"
            )
        if version > snapshot.version:
            snapshot = snapshot.checkout_version(version)
        self._adopt(snapshot)
        self._checked_at = checked_at
        return snapshot

    def _adopt(self, snapshot: Snapshot) -> None:
        if snapshot.version > self._snapshot.version:
            self._snapshot = snapshot

    def is_surely_latest(self, version: int, max_staleness: float = 0) -> bool:
        """Answers in microseconds, for the event loop. False may also mean that only `latest` can tell."""
        if version < self._snapshot.version:
            return False
        age = time.monotonic() - self._checked_at
        if age < max_staleness:
            return True
        # A missing successor proves nothing once cleanup could have removed it, hence the other two tests.
        successor, own = self._manifest(version + 1), self._manifest(version)
        return age < PROBE_TRUST_SECONDS and not os.access(successor, os.F_OK) and os.access(own, os.F_OK)

    def turn(self) -> AbstractContextManager[None]:
        """For fairness only: a large write would lose every race against a stream of small ones."""
        return taking_turns(self._path)

    def append(self, rows: pa.Table, checked_against: Snapshot) -> Snapshot:
        """Put all the rows on disk, or none of them if anyone has appended since that snapshot."""
        fragments = lance.fragment.write_fragments(rows, checked_against)
        files = [self._path / "data" / file.path for fragment in fragments for file in fragment.files]
        sync(files)  # first, so that no manifest ever names a file that a crash can lose
        operation = lance.LanceOperation.Update(
            new_fragments=fragments, inserted_rows_filter=_fence(rows.schema)
        )
        transaction = lance.Transaction(checked_against.version, operation)
        try:
            committed = lance.LanceDataset.commit(checked_against, transaction)
        except CommitConflictError:
            for file in files:
                file.unlink()
            raise LostRace from None
        # The log's name starts with the version it followed, which changes if a compaction came between.
        followed = range(checked_against.version, committed.version)
        logs = (self._path / f"_transactions/{version}-{transaction.uuid}.txn" for version in followed)
        sync([*filter(Path.exists, logs), Path(self._manifest(committed.version))])
        self._synced_version = committed.version
        self._adopt(committed)
        return committed

    def make_durable(self, snapshot: Snapshot) -> None:
        """For a write that finds its work done: whoever did it may have died before syncing."""
        if snapshot.version > self._synced_version:
            sync([Path(self._manifest(snapshot.version))])
            self._synced_version = snapshot.version

    def _manifest(self, version: int) -> str:
        """Not a Path, which takes longer to build than the file takes to probe."""
        return f"{self._path}/_versions/{2**64 - 1 - version:020}.manifest"


@functools.cache
def _fence(schema: pa.Schema) -> Any:
    """A claim to have inserted one constant key. Lance lets no two concurrent commits both make it."""
    key = {field.name: "" if field.type == pa.string() else 0 for field in schema if not field.nullable}
    scratch = lance.write_dataset(schema.empty_table(), f"memory://{uuid.uuid4()}")
    insertion = scratch.merge_insert(list(key)).when_not_matched_insert_all()
    transaction, _ = insertion.execute_uncommitted(pa.Table.from_pylist([key], schema))
    assert isinstance(transaction.operation, lance.LanceOperation.Update)
    return transaction.operation.inserted_rows_filter
