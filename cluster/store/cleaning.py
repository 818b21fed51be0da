"""Looking after a table's index, its old versions, and the files that no version names."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import pyarrow as pa
from lance.commit import CommitConflictError
from lance.file import LanceFileReader

from cluster.store.table import MAGIC, Table, manifest, versions_in

INDEXED_ROWS = 50_000  # fewer are as quick to scan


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
        segment = snapshot.create_index_uncommitted(
            column, "BTREE", name=column, replace=True, fragment_ids=list(sizes)
        )
        folder = f"_indices/{segment.uuid}"
        table.place.sync([*(f"{folder}/{name}" for name in table.place.listing(folder)), folder, "_indices"])
        own = snapshot.checkout_version(snapshot.version)  # the call moves its handle to the new version
        # A conflict means that another process has just done the same.
        with suppress(CommitConflictError), table.place.turn(insists=True):
            table.make_durable(own.commit_existing_index_segments(column, column, [segment]))
            return True
    return False


def old_versions(table: Table) -> list[int]:
    """Reads and writes may still be using them, so wait a while before removing them."""
    newest = table.latest().version
    with table.failing_clearly():
        return [version for version in versions_in(table.place) if version < newest]


def remove_versions(table: Table, versions: list[int]) -> int:
    """With the files that only they name. Returns the bytes freed."""
    if not versions:
        return 0
    snapshot = table.latest()
    with table.failing_clearly():
        table.make_durable(snapshot)
        return int(snapshot.cleanup_old_versions(versions=versions).bytes_removed)


def remove_history(changed: Iterable[Table], grace: float) -> tuple[int, int]:
    """All but each table's newest version. Returns their number, and the bytes freed."""
    old = {table: versions for table in changed if (versions := old_versions(table))}
    time.sleep(grace if old else 0)  # for the reads and writes that began on them
    return sum(map(len, old.values())), sum(map(remove_versions, old, old.values()))


def data_files(table: Table) -> dict[str, float]:
    with table.failing_clearly():
        return table.place.listing("data")


def remove_strays(
    table: Table,
    files: dict[str, float],
    columns: list[str],
    is_doomed: Callable[[pa.Table], bool],
    age: float,
) -> None:
    """Of the data files that killed writers left: the unfinished ones of that age, and those with doomed rows.

    The caller vouches that a file with such rows can no longer be committed.
    """
    place = table.place
    with table.failing_clearly():
        named = {file.path for fragment in table.latest().get_fragments() for file in fragment.metadata.files}
        for name in files.keys() - named:
            with suppress(FileNotFoundError):  # its writer lost a race, and removed it
                if not name.endswith(".lance") or not place.read(f"data/{name}").endswith(MAGIC):
                    is_stray = files[name] < time.time() - age
                else:
                    reader = LanceFileReader(f"{place.uri}/data/{name}", place.options, columns)
                    is_stray = is_doomed(reader.read_all().to_table())
                if is_stray:
                    place.delete(f"data/{name}")


def repair(table: Table) -> int:
    """Give up the unreadable versions, whose writes are lost, so that the last good one is the newest again."""

    def attempt() -> int:
        table.latest()
        with table.failing_clearly():
            for version in (damaged := table.damaged_versions):
                table.place.delete(manifest(version))
            table.place.sync(["_versions"])
        return len(damaged)

    table.latest()
    return table.committing(attempt, insists=True) if table.damaged_versions else 0
