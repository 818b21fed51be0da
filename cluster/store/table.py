"""A Lance table that any number of processes change, one commit after another."""

import functools
import math
import os
import random
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import lance
import pyarrow as pa
from lance.commit import CommitConflictError
from lance.fragment import FragmentMetadata

from cluster.store.files import sync, taking_turns
from schemas.errors import ScopefuseError

Snapshot: TypeAlias = lance.LanceDataset
Result = TypeVar("Result")

# Lance's defaults are 6 GiB and 1 GiB for each table.
CACHE_BYTES = 64 * 2**20
SESSION = lance.Session(CACHE_BYTES, CACHE_BYTES)  # type: ignore[attr-defined]
PROBE_TRUST_SECONDS = 1.0
RACE_SECONDS = 60
MAX_BACKOFF_SECONDS = 0.02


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


def scan(
    snapshot: Snapshot, columns: Sequence[str], where: str | None = None, after_fragment: int = -1
) -> Iterator[pa.Table]:
    """In pieces, so that a table of any size fits in memory. `where` is SQL, and so holds no user's text."""
    if numbers := [number for number in snapshot.fragment_ids() if number > after_fragment]:
        fragments = list(filter(None, map(snapshot.get_fragment, numbers)))
        scanner = snapshot.scanner(list(columns), where, fragments=fragments, io_buffer_size=CACHE_BYTES)
        for batch in scanner.to_batches():
            yield pa.Table.from_batches([batch])


class Table:
    """Safe to share between threads."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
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
        return age < PROBE_TRUST_SECONDS and not self._is_kept(version + 1) and self._is_kept(version)

    def reading(self, snapshot: Snapshot, read: Callable[[Snapshot], Result]) -> Result:
        """Read the snapshot or, if a cleanup has removed its files, the newest one."""
        try:
            return read(snapshot)
        except (OSError, ValueError):
            if (newest := self.latest()).version == snapshot.version:
                raise
            return read(newest)

    def committing(self, attempt: Callable[[], Result]) -> Result:
        """Run an attempt to read, check and commit, until it no longer loses a race."""
        deadline = time.monotonic() + RACE_SECONDS
        while time.monotonic() < deadline:
            try:
                # For fairness only: a large write would lose every race against a stream of small ones.
                with taking_turns(self._path):
                    return attempt()
            except LostRace:
                time.sleep(random.uniform(0, MAX_BACKOFF_SECONDS))
        raise ScopefuseError("server_overloaded", "other writers kept the store busy; nothing was written")

    def append(self, rows: pa.Table, checked_against: Snapshot, replacing: Iterable[int] = ()) -> Snapshot:
        """Put all the rows on disk, or none of them if anyone has committed since that snapshot."""
        fragments = self._write(rows, checked_against)
        try:
            return self._commit(fragments, replacing, checked_against)
        except LostRace:
            self._discard(fragments)
            raise

    def rewrite(self, fragment_ids: Sequence[int], rows: pa.Table) -> bool:
        """Put the rows in place of some fragments, unless another process has rewritten one of those.

        Lance's own compaction neither syncs its files, nor sorts, nor trips the fence.
        """
        fragments = self._write(rows, self.latest())

        def attempt() -> bool:
            snapshot = self.latest()
            if not set(fragment_ids).issubset(snapshot.fragment_ids()):
                self._discard(fragments)
                return False
            self._commit(fragments, fragment_ids, snapshot)
            return True

        return self.committing(attempt)

    def index(self, column: str) -> bool:
        """Bring the column's B-tree up to date. Returns whether it was behind."""
        snapshot = self.latest()
        segments = (segment for index in snapshot.describe_indices() for segment in index.segments)
        if set[int]().union(*(segment.fragment_ids for segment in segments)) >= set(snapshot.fragment_ids()):
            return False
        segment = snapshot.create_index_uncommitted(
            column, "BTREE", name=column, replace=True, fragment_ids=list(snapshot.fragment_ids())
        )
        folder = self._path / "_indices" / segment.uuid
        sync([*folder.rglob("*"), folder, folder.parent])
        # On a handle of its own, which the call moves to the new version.
        own = snapshot.checkout_version(snapshot.version)
        try:
            with taking_turns(self._path):
                self.make_durable(own.commit_existing_index_segments(column, column, [segment]))
        except CommitConflictError:  # another process has just done the same
            return False
        return True

    def versions_before(self, version: int) -> list[int]:
        return [number for ref in self.latest().version_refs() if (number := ref["version"]) < version]

    def remove_versions(self, versions: list[int]) -> int:
        """With the files that only they name. Returns the bytes freed."""
        snapshot = self.latest()
        self.make_durable(snapshot)
        return int(snapshot.cleanup_old_versions(versions=versions).bytes_removed) if versions else 0

    def _write(self, rows: pa.Table, snapshot: Snapshot) -> list[FragmentMetadata]:
        fragments = lance.fragment.write_fragments(rows, snapshot)
        sync(self._files_of(fragments))  # first, so that no manifest ever names a file that a crash can lose
        return fragments

    def _files_of(self, fragments: list[FragmentMetadata]) -> list[Path]:
        return [self._path / "data" / file.path for fragment in fragments for file in fragment.files]

    def _discard(self, fragments: list[FragmentMetadata]) -> None:
        for file in self._files_of(fragments):
            file.unlink()

    def _commit(
        self, fragments: list[FragmentMetadata], replacing: Iterable[int], checked_against: Snapshot
    ) -> Snapshot:
        # A cleanup may have removed the very commits that the fence would meet.
        if not self._is_kept(checked_against.version):
            raise LostRace
        operation = lance.LanceOperation.Update(
            list(replacing), new_fragments=fragments, inserted_rows_filter=_fence(checked_against.schema)
        )
        transaction = lance.Transaction(checked_against.version, operation)
        try:
            committed = lance.LanceDataset.commit(checked_against, transaction)
        except CommitConflictError:
            raise LostRace from None
        if not self._is_kept(checked_against.version):
            raise ScopefuseError(
                "server_overloaded", "the write stalled during a cleanup; check whether it landed"
            )
        # The log's name starts with the version it followed, which changes if an index came between.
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

    def _is_kept(self, version: int) -> bool:
        return os.access(self._manifest(version), os.F_OK)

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
