"""A store: Lance tables in a folder or on S3, with a record of its format and shard count."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa

from cluster.store.entries import scope_hash
from cluster.store.folder import Folder
from cluster.store.log_table import LogTable
from cluster.store.scope_group import ScopeGroup
from cluster.store.scope_log import ScopeLog
from cluster.store.storage import Storage
from cluster.store.table import Snapshot, Table, create_table, has_torn_first_version, versions_in
from cluster.store.tombstones import TombstoneTable
from cluster.store.write_failures import WriteFailure
from schemas.errors import ScopefuseError, SetupError
from schemas.storage import tables
from schemas.storage.records import ScopeRecord

Item = TypeVar("Item")

MARKER = "store"
DEDICATED = re.compile(r"scope-([0-9a-f]{16})")
# A store that lacks one of these gets it on first use.
OPTIONAL_TABLES = {"analyzers": tables.ANALYZERS, "jobs": tables.JOBS, "queries": tables.QUERIES}


def open_storage(location: str) -> Storage:
    if location.startswith("s3://"):
        from cluster.store.bucket import Bucket

        return Bucket(location)
    if "://" in location:
        raise OSError("it must be a folder, or s3://BUCKET/PREFIX")
    return Folder(location)


class Store:
    def __init__(
        self, location: str, create_with_shards: int | None = None, for_writing: bool = False
    ) -> None:
        """Given a shard count, create the store if its location is new or empty."""
        try:
            self._storage = open_storage(location)
            if create_with_shards:
                self._create_if_new(create_with_shards)
            self._format, self.shard_count = self._recorded_layout()
            if for_writing:
                self._storage.prepare_for_writing()
        except (OSError, ValueError, ScopefuseError) as error:
            cause = error.__cause__ or error
            reason = getattr(cause, "strerror", None) or str(cause).splitlines()[0]
            raise SetupError(f"cannot use {location} as a store: {reason}") from None
        self._shards = [
            LogTable(name, self.storage_of, self._raise_format) for name in _shard_names(self.shard_count)
        ]
        create = functools.partial(self._create_if_missing, schema=tables.TOMBSTONES)
        self.tombstones = TombstoneTable(functools.partial(self.table, "tombstones"), create)
        self.revocations = TombstoneTable(functools.partial(self.table, "revocations"), create)

    def log(self, scope_id: str) -> ScopeLog:
        return ScopeLog(self.shard_of(scope_id), [scope_id])

    def group_of(self, scope_id: str) -> ScopeGroup:
        return ScopeGroup(self.shard_of(scope_id), [scope_id])

    def shards(self) -> list[LogTable]:
        return self._shards

    def shard_of(self, scope_id: str) -> LogTable:
        return self.shard_of_hash(scope_hash(scope_id))

    def shard_of_hash(self, hash_: int) -> LogTable:
        return self._shards[hash_ % self.shard_count]

    def table_of_hash(self, hash_: int) -> LogTable:
        """Where that scope's log was last known to be."""
        return self.shard_of_hash(hash_).holder(hash_)

    def log_tables(self, only: Collection[str] = ()) -> Iterator[LogTable]:
        """The tables with these scopes' logs, or with any. Read each before taking the next."""
        for shard, hashes in self._hashes_by_shard(only).items():
            yield from shard.holders(hashes)

    def records_by_table(
        self,
        only: Collection[str] = (),
        unreadable: Callable[[LogTable, ScopefuseError], None] | None = None,
        of_shard: LogTable | None = None,
    ) -> Iterator[tuple[LogTable, dict[str, ScopeRecord]]]:
        """These scopes or all, each once. A table that fails raises, unless `unreadable` takes its error."""
        wanted = set(only)
        for shard, hashes in self._hashes_by_shard(only).items():
            if of_shard not in (None, shard):
                continue
            listed: set[str] = set()
            for table in shard.holders(hashes):
                try:
                    records = table.scope_records()
                except ScopefuseError as error:
                    if unreadable is None:
                        raise
                    unreadable(table, error)
                    continue
                ids = [id_ for id_ in records if id_ not in listed and (not wanted or id_ in wanted)]
                yield table, {id_: records[id_] for id_ in ids}
                listed.update(records)

    def by_table(self, items: Iterable[Item], hash_of: Callable[[Item], int]) -> dict[LogTable, list[Item]]:
        """Grouped by the table with their scope's log. A table that cannot be read fails only when it is used."""
        hashed, grouped = [(hash_of(item), item) for item in items], defaultdict(list)
        for shard in {self.shard_of_hash(hash_) for hash_, _ in hashed}:
            with suppress(ScopefuseError, SetupError):
                shard.moved()
        for hash_, item in hashed:
            grouped[self.table_of_hash(hash_)].append(item)
        return grouped

    def _hashes_by_shard(self, only: Collection[str]) -> Mapping[LogTable, list[int] | None]:
        hashes = defaultdict(list)
        for scope_id in only:
            hashes[self.shard_of(scope_id)].append(scope_hash(scope_id))
        return hashes or dict.fromkeys(self._shards)

    def dedicated_tables(self, shard: LogTable) -> list[LogTable]:
        """Those of the shard's scopes that are in storage, whether or not they are in use yet."""
        hashes = (int(match[1], 16) for name in self.table_names() if (match := DEDICATED.fullmatch(name)))
        return [shard.dedicated(hash_) for hash_ in hashes if self.shard_of_hash(hash_) is shard]

    def create_dedicated(self, table: LogTable) -> None:
        with table.failing_clearly():
            if has_torn_first_version(table.storage):
                with self._storage.locked():
                    if has_torn_first_version(table.storage):
                        table.storage.delete_all()
        self._create_if_missing(table, tables.SHARD)

    def table_names(self) -> list[str]:
        with self.keys.failing_clearly():
            return [name.removesuffix(".lance") for name in self._storage.listing()]

    def abort_dead_uploads(self, idle_seconds: float) -> None:
        with self.keys.failing_clearly():
            self._storage.abort_dead_uploads(idle_seconds)

    def table(self, name: str) -> Table:
        """A handle of its own on any table."""
        table = Table(name, self.storage_of(name))
        if name in OPTIONAL_TABLES:
            self._create_if_missing(table, OPTIONAL_TABLES[name])
        return table

    @functools.cached_property
    def keys(self) -> Table:
        return self.table("keys")

    @functools.cached_property
    def analyzers(self) -> Table:
        return self.table("analyzers")

    @functools.cached_property
    def jobs(self) -> Table:
        return self.table("jobs")

    @functools.cached_property
    def queries(self) -> Table:
        return self.table("queries")

    def recreate_if_gone(self, table: Table) -> None:
        """Only for a restore: anywhere else a lost log must stay an error, and not become an empty one."""
        with table.failing_clearly():
            if not table.storage.listing():
                with self._storage.locked():
                    create_table(table.storage, tables.KEYS if table is self.keys else tables.SHARD)

    def check(self) -> None:
        """Raise unless the store can still be read."""
        self._recorded_layout()

    def write_failure(self) -> WriteFailure | None:
        """Why it takes no writes now, if it does not."""
        return self._storage.write_probe.failure()

    def storage_of(self, table: str) -> Storage:
        return self._storage.below(f"{table}.lance")

    def _create_if_missing(self, table: Table, schema: pa.Schema) -> None:
        with table.failing_clearly():
            if not versions_in(table.storage):
                with self._storage.locked():
                    create_table(table.storage, schema)

    def _create_if_new(self, shard_count: int) -> None:
        names = {name for name in self._storage.listing() if not name.startswith(".")} - {"lost+found"}
        if names and f"{MARKER}.lance" not in names:
            raise SetupError(
                f"{self._storage.uri} is not a scopefuse store, and holds other files; choose another folder"
            )
        self._storage.prepare_for_writing()
        if not self._marker_records():
            with self._storage.locked():
                if not self._marker_records():
                    self._create(shard_count)

    def _create(self, shard_count: int) -> None:
        """The marker is begun first and filled last, so a creation that was killed can be run again."""
        shards = dict.fromkeys(_shard_names(shard_count), tables.SHARD)
        for name, schema in {MARKER: tables.STORE, **shards, "keys": tables.KEYS, **OPTIONAL_TABLES}.items():
            create_table(self.storage_of(name), schema)
        marker = self.table(MARKER)
        record = {"format": tables.FORMAT, "shards": shard_count}
        marker.append(pa.Table.from_pylist([record], tables.STORE), marker.latest())

    def _marker_records(self) -> list[dict[str, int]]:
        marker = self.table(MARKER)
        return list(marker.read_latest(Snapshot.to_table).to_pylist()) if versions_in(marker.storage) else []

    def _raise_format(self) -> None:
        """From then on an older release does not start on the store. Its running servers go by each scope's record."""
        if self._format < tables.FORMAT:
            if self._recorded_layout()[0] < tables.FORMAT:
                record = {"format": tables.FORMAT, "shards": self.shard_count}
                self.table(MARKER).add(pa.Table.from_pylist([record], tables.STORE))
            self._format = tables.FORMAT

    def _recorded_layout(self) -> tuple[int, int]:
        """The format, and the number of shards."""
        records = self._marker_records()
        if not records:
            raise SetupError(f"there is no scopefuse store in {self._storage.uri}")
        record = max(records, key=lambda record: record["format"])
        if record["format"] > tables.FORMAT:
            raise SetupError(
                f"the store in {self._storage.uri} has format {record['format']}, and this scopefuse reads "
                f"up to {tables.FORMAT}; upgrade scopefuse"
            )
        return record["format"], record["shards"]


def _shard_names(count: int) -> list[str]:
    return [f"shard-{number:04}" for number in range(count)]
