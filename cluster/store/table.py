"""A Lance table that any number of processes change, one commit after another."""

import functools
import math
import random
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeAlias, TypeVar

import lance
import pyarrow as pa
import pyarrow.compute as pc
from lance.commit import CommitConflictError
from lance.fragment import FragmentMetadata

from cluster.failpoints import failpoint
from cluster.store.storage import Storage
from cluster.store.write_failures import UNAVAILABLE, failure_behind
from schemas.errors import ScopefuseError

Snapshot: TypeAlias = lance.LanceDataset
Result = TypeVar("Result")

# Lance's defaults are 6 GiB and 1 GiB for each table.
CACHE_BYTES = 64 * 2**20
SESSION = lance.Session(CACHE_BYTES, CACHE_BYTES)  # type: ignore[attr-defined]
PROBE_TRUST_SECONDS = 1.0
SAME_NUMBER_TRUST_SECONDS = 10.0  # in a longer pause, the table may have been restored up to the same version
FRAGMENT_ROWS = 100_000  # a merge holds a fragment in memory
FRAGMENT_BYTES = 64 * 2**20
RACE_SECONDS = 60
MAX_BACKOFF_SECONDS = 0.02
REREADS = 2
MAGIC = b"LANC"  # ends each of Lance's files
ADDRESS = "_rowaddr"  # Lance's column: the fragment's id, shifted by FRAGMENT_BITS, plus the row's offset
FRAGMENT_BITS = 32
FORK = "scopefuse:fork:"  # starts a key of the schema's metadata


class LostRace(Exception):
    """Another writer committed after the snapshot that a write was checked against."""


def manifest(version: int) -> str:
    return f"_versions/{2**64 - 1 - version:020}.manifest"


def versions_in(storage: Storage) -> list[int]:
    """Of the table there, oldest first."""
    names = (name.removesuffix(".manifest") for name in storage.listing("_versions"))
    return sorted(2**64 - 1 - int(name) for name in names if name.isdecimal())


def fork_at(version: int) -> dict[str, str | None]:
    """Metadata which says that from this version on, the numbers may once have stood for other commits."""
    return {f"{FORK}{uuid.uuid4().hex}": str(version)}


def open_snapshot(storage: Storage, version: int | None = None, session: Any = SESSION) -> Snapshot:
    return lance.LanceDataset(storage.uri, version, session=session, **storage.lasting_access)


def has_torn_first_version(storage: Storage) -> bool:
    """As after a power cut. Such a table holds no rows."""
    return versions_in(storage) == [1] and not _is_whole(storage.read(manifest(1)))


def create_table(storage: Storage, schema: pa.Schema) -> None:
    """Create the table if it is missing. Not to be raced: Lance creates by overwriting."""
    if not versions_in(storage):
        empty = schema.with_metadata(fork_at(1)).empty_table()
        lance.write_dataset(
            empty, storage.uri, data_storage_version="2.2", storage_options=storage.options, session=SESSION
        )
    folders = "_transactions", "_versions"
    storage.sync(["", *(f"{folder}/{name}" for folder in folders for name in storage.listing(folder))])


def scan(
    snapshot: Snapshot, columns: Sequence[str], where: str | None = None, after_fragment: int = -1
) -> Iterator[pa.Table]:
    """In pieces, so that a table of any size fits in memory. `where` is SQL, and so holds no user's text."""
    numbers = [number for number in snapshot.fragment_ids() if number > after_fragment]
    return scan_fragments(snapshot, numbers, columns, where)


def scan_fragments(
    snapshot: Snapshot,
    numbers: Sequence[int],
    columns: Sequence[str],
    where: str | pc.Expression | None = None,
    rows_at_once: int | None = None,
) -> Iterator[pa.Table]:
    if fragments := list(filter(None, map(snapshot.get_fragment, numbers))):
        scanner = snapshot.scanner(
            list(columns), where, batch_size=rows_at_once, fragments=fragments, io_buffer_size=CACHE_BYTES
        )
        for batch in scanner.to_batches():
            yield pa.Table.from_batches([batch])


class Table:
    """Safe to share between threads. Opened on first use, so that making one never blocks or fails."""

    def __init__(self, name: str, storage: Storage) -> None:
        self.name = name
        self.storage = storage
        self.damaged_versions: list[int] = []
        """Newer than the one that `latest` gave, but unreadable. While there are any, nothing can be written."""
        self._snapshot: Snapshot | None = None
        self._checked_at = -math.inf
        self._synced_version = 0
        self.was_replaced = False
        """It has lost commits that this process had read and may have cached. Only a restart mends that."""

    @property
    def last_seen(self) -> Snapshot | None:
        return self._snapshot

    def latest(self) -> Snapshot:
        checked_at = time.monotonic()
        snapshot = self._snapshot
        with self.failing_clearly():
            version = max([0, *versions_in(self.storage)]) if snapshot is None else snapshot.latest_version
            if not version:
                raise FileNotFoundError("it is missing")
            self._require_same_history(version >= (snapshot.version if snapshot is not None else 0))
            known = snapshot
            damaged: list[int] = []
            while snapshot is None or snapshot.version < version:
                if (opened := self._open(version)) is None:
                    damaged.append(version)
                    version -= 1
                else:
                    snapshot = opened
            if known is not None and snapshot is not known:
                self._require_same_history(not _forks_from(known, snapshot))
            elif known is not None and checked_at > self._checked_at + SAME_NUMBER_TRUST_SECONDS:
                self._require_same_history(self._is_still_stored(known))
        self.damaged_versions = damaged
        self._adopt(snapshot)
        self._checked_at = checked_at
        return snapshot

    def checkout(self, version: int) -> Snapshot | None:
        """None if it is damaged, or has been removed."""
        with suppress(FileNotFoundError):
            return self._open(version)
        return None

    def _is_still_stored(self, snapshot: Snapshot) -> bool:
        """From the manifest's bytes, since Lance does not read a version again that it holds."""
        with suppress(FileNotFoundError):  # newer versions have come since it was listed
            stored = self.storage.read(manifest(snapshot.version)).decode("latin-1")
            return set(re.findall(f"{FORK}[0-9a-f]{{32}}", stored)) <= snapshot.schema_metadata.keys()
        return True

    def _require_same_history(self, is_same: bool) -> None:
        if self.was_replaced or not is_same:
            self.was_replaced = True
            message = "the store was replaced while it was open; restart scopefuse"
            raise ScopefuseError("internal_error", message)

    def _open(self, version: int) -> Snapshot | None:
        """None if its manifest is damaged. Repair deletes such a one, so no passing failure may count."""
        try:
            with self.failing_clearly():
                if self._snapshot is not None:
                    return self._snapshot.checkout_version(version)
                return open_snapshot(self.storage, version)
        except ScopefuseError as error:
            is_garbled = "failed to decode Protobuf" in str(error.__cause__)
            if is_garbled or not _is_whole(self.storage.read(manifest(version))):
                return None
            raise

    def _adopt(self, snapshot: Snapshot) -> None:
        if self._snapshot is None or snapshot.version > self._snapshot.version:
            self._snapshot = snapshot

    @contextmanager
    def failing_clearly(self) -> Iterator[None]:
        """Turns a failure of storage or Lance into `store_unavailable`. Its text names paths, so it is left out."""
        try:
            yield
        except BaseException as error:
            # Lance panics on some garbled files, with an exception that cannot be imported.
            if not isinstance(error, OSError | ValueError) and type(error).__name__ != "PanicException":
                raise
            self.storage.write_probe.doubt()
            failure = failure_behind(error)
            state = "cannot be reached" if failure is UNAVAILABLE else f"cannot be used: {failure.reason}"
            message = f"the store's table {self.name} {state}"
            details = None if failure is UNAVAILABLE else {"cause": failure.cause}
            raise ScopefuseError("store_unavailable", message, details) from error

    def is_surely_latest(self, version: int, max_staleness: float = 0) -> bool:
        """Answers in microseconds, for the event loop. False may also mean that only `latest` can tell."""
        if self._snapshot is None or version < self._snapshot.version:
            return False
        age = time.monotonic() - self._checked_at
        if age < max_staleness:
            return True
        # A missing successor proves nothing once cleanup could have removed it, hence the other two tests.
        can_probe = self.storage.is_local and age < PROBE_TRUST_SECONDS
        return can_probe and not self._has_version(version + 1) and self._has_version(version)

    def reading(self, snapshot: Snapshot, read: Callable[[Snapshot], Result]) -> Result:
        """Read the snapshot or, if a cleanup has removed its files, the newest one."""
        with self.failing_clearly():
            for _ in range(REREADS):
                try:
                    return read(snapshot)
                except (OSError, ValueError):
                    if self.latest().version == snapshot.version:
                        raise
                    snapshot = self.latest()
            return read(snapshot)

    def read_latest(self, read: Callable[[Snapshot], Result]) -> Result:
        return self.reading(self.latest(), read)

    def committing(self, attempt: Callable[[], Result], takes_lock: bool = False) -> Result:
        """Run an attempt to read, check and commit, until it no longer loses a race. A slow one `takes_lock`."""
        deadline = time.monotonic() + RACE_SECONDS
        while time.monotonic() < deadline:
            with suppress(LostRace), ExitStack() as held:
                with self.failing_clearly():
                    held.enter_context(self.storage.turn(takes_lock))
                return attempt()
            takes_lock = True
            time.sleep(random.uniform(0, MAX_BACKOFF_SECONDS))
        raise ScopefuseError("server_overloaded", "other writers kept the store busy; nothing was written")

    def append(self, rows: pa.Table, checked_against: Snapshot, replacing: Iterable[int] = ()) -> Snapshot:
        """Put all the rows on disk, or none of them if anyone has committed since that snapshot."""
        fragments = self._upload(rows, checked_against)
        try:
            with self._discarding_on_failure(fragments):
                return self._commit(fragments, replacing, checked_against)
        except LostRace:
            self._discard(fragments)
            raise

    def add(self, rows: pa.Table) -> Snapshot:
        """Append rows that depend on no earlier ones."""
        return self.committing(lambda: self.append(rows, self.latest()))

    def append_if(
        self,
        rows: pa.Table | pa.RecordBatchReader,
        holds: Callable[[Snapshot], bool],
        replacing: Sequence[int] = (),
    ) -> bool:
        """For many rows: write them once, and commit them to whichever snapshot the condition holds for."""
        fragments = self._upload(rows, self.latest())

        def attempt() -> bool:
            if is_wanted := holds(snapshot := self.latest()):
                self._commit(fragments, replacing, snapshot)
            else:
                self._discard(fragments)
            return is_wanted

        with self._discarding_on_failure(fragments):
            return self.committing(attempt, takes_lock=True)

    def make_durable(self, snapshot: Snapshot) -> None:
        """For a write that finds its work done: whoever did it may have died before syncing."""
        if snapshot.version > self._synced_version:
            self.storage.sync([manifest(snapshot.version)])
            self._synced_version = snapshot.version

    def _upload(self, rows: pa.Table | pa.RecordBatchReader, snapshot: Snapshot) -> list[FragmentMetadata]:
        if self.damaged_versions:
            message = f"the store's table {self.name} is damaged, and read-only until `scopefuse compact` repairs it"
            raise ScopefuseError("store_unavailable", message)
        failpoint("commit.before_upload", self, rows)
        with self.failing_clearly():
            fragments: list[FragmentMetadata] = lance.fragment.write_fragments(
                rows,
                snapshot,
                max_rows_per_file=FRAGMENT_ROWS,
                max_bytes_per_file=2 * FRAGMENT_BYTES,  # so that a full merge stays in one
                **self.storage.lasting_access,
            )
            # First, so that no manifest ever names a file that a crash can lose. The folder may be new.
            self.storage.sync([*_files_of(fragments), *(["data"] if not snapshot.fragment_ids() else [])])
        failpoint("commit.after_upload", self)
        return fragments

    def _discard(self, fragments: list[FragmentMetadata]) -> None:
        with self.failing_clearly():
            self.storage.delete(*_files_of(fragments))

    @contextmanager
    def _discarding_on_failure(self, fragments: list[FragmentMetadata]) -> Iterator[None]:
        """Or failing writes would take the last room. On S3 a commit that seemed to fail may yet land."""
        try:
            yield
        except ScopefuseError:
            with suppress(ScopefuseError):
                if self.storage.is_local:
                    named = _files_of([fragment.metadata for fragment in self.latest().get_fragments()])
                    if not self.damaged_versions and set(named).isdisjoint(_files_of(fragments)):
                        self._discard(fragments)
            raise

    def _commit(
        self, fragments: list[FragmentMetadata], replacing: Iterable[int], checked_against: Snapshot
    ) -> Snapshot:
        operation = lance.LanceOperation.Update(
            list(replacing), new_fragments=fragments, inserted_rows_filter=_fence(checked_against.schema)
        )
        transaction = lance.Transaction(checked_against.version, operation)
        with self.failing_clearly():
            # A cleanup may have removed the very commits that the fence would meet.
            if not self._has_version(checked_against.version):
                raise LostRace
            try:
                committed = lance.LanceDataset.commit(
                    checked_against, transaction, **self.storage.lasting_access
                )
            except CommitConflictError:
                committed = self._own_commit(transaction)
            failpoint("commit.before_sync", self)
            if not self._has_version(checked_against.version):
                raise ScopefuseError(
                    "server_overloaded", "the write stalled during a cleanup; check whether it landed"
                )
            # The log's name starts with the version it followed, which changes if an index came between.
            followed = range(checked_against.version, committed.version)
            logs = (f"_transactions/{n}-{transaction.uuid}.txn" for n in followed)
            self.storage.sync([*logs, manifest(committed.version)])
        failpoint("commit.after_sync", self)
        self._synced_version = committed.version
        self._adopt(committed)
        return committed

    def _own_commit(self, transaction: lance.Transaction) -> Snapshot:
        """An upload whose answer was lost is repeated, and then conflicts with itself."""
        newest = self.latest()
        newest = newest.checkout_version(newest.version)  # reading a transaction locks its handle
        for version in range(transaction.read_version + 1, newest.version + 1):
            winner = newest.read_transaction(version)
            if winner is not None and winner.uuid == transaction.uuid:
                return newest.checkout_version(version)
            if winner is not None and isinstance(winner.operation, lance.LanceOperation.Update):
                break
        raise LostRace

    def _has_version(self, version: int) -> bool:
        return self.storage.has(manifest(version))


def _forks_from(known: Snapshot, stored: Snapshot) -> bool:
    new = stored.schema_metadata.items() - known.schema_metadata.items()
    return any(key.startswith(FORK) and int(version) <= known.version for key, version in new)


def _is_whole(manifest_bytes: bytes) -> bool:
    """It ends with a message behind its length, and then that length's position, a version and the magic."""
    position = int.from_bytes(manifest_bytes[-16:-8], "little")
    length = int.from_bytes(manifest_bytes[position : position + 4], "little")
    return manifest_bytes.endswith(MAGIC) and position + 4 + length + 16 == len(manifest_bytes)


def _files_of(fragments: list[FragmentMetadata]) -> list[str]:
    return [f"data/{file.path}" for fragment in fragments for file in fragment.files]


@functools.cache
def _fence(schema: pa.Schema) -> Any:
    """A claim to have inserted one constant key. Lance lets no two concurrent commits both make it."""
    key = {field.name: "" if field.type == pa.string() else 0 for field in schema if not field.nullable}
    scratch = lance.write_dataset(schema.empty_table(), f"memory://{uuid.uuid4()}")
    insertion = scratch.merge_insert(list(key)).when_not_matched_insert_all()
    transaction, _ = insertion.execute_uncommitted(pa.Table.from_pylist([key], schema))
    assert isinstance(transaction.operation, lance.LanceOperation.Update)
    return transaction.operation.inserted_rows_filter
