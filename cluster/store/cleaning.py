"""Looking after a table's index, its old versions, and the files that no version names.

Lance's own cleanup compares the store's clock with ours, and forgets the files that it fails to delete.
"""

import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
from lance.commit import CommitConflictError
from lance.file import LanceFileReader

from cluster.failpoints import failpoint
from cluster.store.storage import Storage
from cluster.store.table import MAGIC, Snapshot, Table, fork_at, manifest, versions_in

INDEXED_ROWS = 50_000  # fewer are as quick to scan
ABANDONED_SECONDS = 7 * 86_400
READERS = 8
POLL_SECONDS = 0.05


def refresh_index(table: Table, tolerated_rows: int = 0) -> bool:
    """Of `scope_hash`, if it lacks more rows than are tolerated. Returns whether this did it."""
    snapshot, column = table.latest(), "scope_hash"
    with table.failing_clearly():
        sizes = {fragment.fragment_id: fragment.physical_rows for fragment in snapshot.get_fragments()}
        if sum(sizes.values()) < INDEXED_ROWS:
            return False
        segments = (segment for index in snapshot.describe_indices() for segment in index.segments)
        lacking = set(sizes).difference(*(segment.fragment_ids for segment in segments))
        if sum(sizes[number] for number in lacking) <= tolerated_rows:
            return False
        handle = snapshot.checkout_version(snapshot.version)  # the calls lock their handle, and move it on
        segment = handle.create_index_uncommitted(
            column, "BTREE", name=column, replace=True, fragment_ids=list(sizes)
        )
        folder = f"_indices/{segment.uuid}"
        table.storage.sync(
            [*(f"{folder}/{name}" for name in table.storage.listing(folder)), folder, "_indices"]
        )
        # A conflict means that another process has just done the same.
        with suppress(CommitConflictError), table.storage.turn(takes_lock=True):
            table.make_durable(handle.commit_existing_index_segments(column, column, [segment]))
            return True
    return False


def old_versions(table: Table) -> list[int]:
    """Reads and writes may still be using them, so wait a while before removing them."""
    newest = table.latest().version
    with table.failing_clearly():
        return [version for version in versions_in(table.storage) if version < newest]


def remove_versions(table: Table, versions: list[int]) -> int:
    """The oldest ones, with the files that only they name. Returns the bytes of data freed, once all is gone."""
    if not versions:
        return 0
    newest, storage = table.latest(), table.storage
    with table.failing_clearly():
        table.make_durable(newest)
        last = min(max(versions), newest.version - 1)
        present = versions_in(storage)
        old = [version for version in present if version <= last]
        # A file that has left a table never returns, so the first version that stays speaks for all later ones.
        later = (table.checkout(version) for version in present if version > last)
        kept = next((snapshot for snapshot in later if snapshot is not None), newest)
        files, indexes = _named_only_by(table, old, kept)
        # The manifests last, since they are how a second attempt finds the rest.
        _remove(storage, "data", files)
        failpoint("cleanup.after_data_files", table)
        for index in indexes:
            storage.below(f"_indices/{index}").delete_all()
        _remove(storage, "_versions", [manifest(version).partition("/")[2] for version in old])
        failpoint("cleanup.after_manifests", table)
        # Each is named for the version that it followed.
        logs = [name for name in storage.listing("_transactions") if name.partition("-")[0].isdecimal()]
        _remove(storage, "_transactions", [name for name in logs if int(name.partition("-")[0]) < last])
        _remove_abandoned(table, kept)
    return sum(files.values())


def _named_only_by(table: Table, versions: list[int], kept: Snapshot) -> tuple[dict[str, int], set[str]]:
    """Data files with their sizes, and indexes."""
    files: dict[str, int] = {}
    seen = set(kept.fragment_ids())
    unused = table.storage.listing("_indices").keys() - _indexes_of(kept)
    indexes: set[str] = set()

    def note(version: int) -> None:
        if (snapshot := table.checkout(version)) is not None:
            seen.update(new := set(snapshot.fragment_ids()) - seen)
            files.update(_files_of(snapshot, new))
            indexes.update(unused and unused & _indexes_of(snapshot))

    with ThreadPoolExecutor(READERS) as threads:
        list(threads.map(note, versions))
    return files, indexes


def _files_of(snapshot: Snapshot, fragment_ids: Iterable[int]) -> dict[str, int]:
    fragments = filter(None, map(snapshot.get_fragment, fragment_ids))
    return {file.path: file.file_size_bytes or 0 for each in fragments for file in each.metadata.files}


def _indexes_of(snapshot: Snapshot) -> set[str]:
    return {str(segment.uuid) for index in snapshot.describe_indices() for segment in index.segments}


def _remove_abandoned(table: Table, kept: Snapshot) -> None:
    """What killed writers left, a week before the oldest version by the store's own clock."""
    storage = table.storage
    cutoff = storage.listing("_versions").get(manifest(kept.version).partition("/")[2], 0) - ABANDONED_SECONDS
    files = {name for name, changed in storage.listing("data").items() if changed < cutoff}
    indexes = {
        name
        for name in storage.listing("_indices").keys() - _indexes_of(kept)
        if max(storage.listing(f"_indices/{name}").values(), default=cutoff) < cutoff
    }
    if files or indexes:
        for snapshot in (kept, table.latest()):
            files -= _files_of(snapshot, snapshot.fragment_ids()).keys()
            indexes -= _indexes_of(snapshot)
        _remove(storage, "data", files)
        for name in indexes:
            storage.below(f"_indices/{name}").delete_all()


def _remove(storage: Storage, folder: str, names: Collection[str]) -> None:
    """A server may answer a delete that it does not carry out."""
    if names:
        storage.delete(*(f"{folder}/{name}" for name in names))
        storage.sync([folder])
        if left := storage.listing(folder).keys() & names:
            raise OSError(f"{folder}/{min(left)} is still there after it was deleted")


def remove_history(changed: Iterable[Table], grace: float) -> tuple[int, int]:
    """All but each table's newest version. Returns their number, and the bytes freed."""
    old = {table: versions for table in changed if (versions := old_versions(table))}
    time.sleep(grace if old else 0)  # for the reads and writes that began on them
    return sum(map(len, old.values())), sum(map(remove_versions, old, old.values()))


def data_files(table: Table) -> dict[str, float]:
    with table.failing_clearly():
        return table.storage.listing("data")


def remove_orphans(
    table: Table, files: dict[str, float], columns: list[str], is_dead: Callable[[pa.Table], bool], age: float
) -> None:
    """Delete the data files that no version names, if their rows are dead or they stay unfinished that long.

    The caller vouches that a file with such rows can no longer be committed.
    """
    storage, dead, unfinished = table.storage, [], {}
    with table.failing_clearly():
        snapshot = table.latest()
        for name in files.keys() - _files_of(snapshot, snapshot.fragment_ids()).keys():
            try:
                if not name.endswith(".lance") or not storage.read(f"data/{name}").endswith(MAGIC):
                    unfinished[name] = files[name]
                    continue
                reader = LanceFileReader(f"{storage.uri}/data/{name}", storage.options, columns)
                if is_dead(reader.read_all().to_table()):
                    dead.append(name)
            except (OSError, ValueError):
                if storage.has(f"data/{name}"):  # or its writer lost a race, and removed it
                    raise
        _remove(storage, "data", dead + _idle_among(storage, unfinished, age))


def _idle_among(storage: Storage, files: dict[str, float], seconds: float) -> list[str]:
    """Watches the files until each has been finished, which renames it, or has not changed for that long."""
    changed_at = time.monotonic()
    while files and time.monotonic() < changed_at + seconds:
        time.sleep(POLL_SECONDS)
        now = {name: changed for name, changed in storage.listing("data").items() if name in files}
        if not now.items() <= files.items():
            changed_at = time.monotonic()
        files = now
    return list(files)


def repair(table: Table) -> int:
    """Give up the unreadable versions, whose writes are lost, so that the last good one is the newest again."""

    def attempt() -> int:
        good = table.latest()
        with table.failing_clearly():
            damaged = table.damaged_versions
            table.storage.delete(*map(manifest, damaged))
            table.storage.sync(["_versions"])
            if damaged:
                # Past the lost numbers, so that a process which had read those commits notices.
                fork, handle = fork_at(min(damaged)), good.checkout_version(good.version)
                while handle.version <= max(damaged):
                    handle.update_schema_metadata(fork)
                    table.make_durable(handle)
        return len(damaged)

    table.latest()
    return table.committing(attempt, takes_lock=True) if table.damaged_versions else 0
