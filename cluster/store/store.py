"""A store: Lance tables in a folder or on S3, with a record of its format and shard count."""

import functools
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa

from cluster.store.files import Folder
from cluster.store.place import Place
from cluster.store.shard import Moved, Shard, scope_hash
from cluster.store.table import Snapshot, Table, create_table, is_stillborn, versions_in
from cluster.store.tombstones import TombstoneTable
from schemas.errors import ScopefuseError, SetupError
from schemas.storage import tables

Result = TypeVar("Result")

MARKER = "store"
OWN_TABLE = re.compile(r"scope-([0-9a-f]{16})")
LOOKS = 4  # for a scope that moves once, and may lose rows to a purge
# A store that lacks one of these gets it on first use.
OPTIONAL_TABLES = {"analyzers": tables.ANALYZERS, "jobs": tables.JOBS, "queries": tables.QUERIES}


def place_at(location: str) -> Place:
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
        """Given a shard count, create the store if its place is new or empty."""
        try:
            self._place = place_at(location)
            if create_with_shards:
                self._create_if_new(create_with_shards)
            self.shard_count = self._recorded_shard_count()
            if for_writing:
                self._place.prepare_for_writing()
        except (OSError, ValueError, ScopefuseError) as error:
            cause = error.__cause__ or error
            reason = getattr(cause, "strerror", None) or str(cause).splitlines()[0]
            raise SetupError(f"cannot use {location} as a store: {reason}") from None
        self._shards = [Shard(name, self.place_of(name)) for name in _shard_names(self.shard_count)]
        self._own_tables: dict[int, Shard] = {}
        create = functools.partial(self._create_if_missing, schema=tables.TOMBSTONES)
        self.tombstones = TombstoneTable(functools.partial(self.table, "tombstones"), create)
        self.revocations = TombstoneTable(functools.partial(self.table, "revocations"), create)

    def shard(self, number: int) -> Shard:
        return self._shards[number]

    def shard_of(self, scope_id: str) -> Shard:
        """As far as this process knows. Reading there raises `Moved` if the scope has left since."""
        home = self.home_of(hash_ := scope_hash(scope_id))
        return self.own_table(hash_) if hash_ in home.fragment_map.moved else home

    def following(self, scope_id: str, read: Callable[[Shard], Result]) -> Result:
        """Read the scope's table, wherever that is."""
        for _ in range(LOOKS - 1):
            with suppress(Moved):
                return read(self.shard_of(scope_id))
        return read(self.shard_of(scope_id))

    def home_of(self, hash_: int) -> Shard:
        return self._shards[hash_ % self.shard_count]

    def shards(self) -> list[Shard]:
        return self._shards

    def logs(self) -> Iterator[Shard]:
        """Each shard, and then the tables of the scopes that it was known to have lost when it had been read."""
        for shard in self._shards:
            yield shard
            yield from map(self.own_table, sorted(shard.fragment_map.moved))

    def own_table(self, hash_: int) -> Shard:
        name = f"scope-{hash_:016x}"
        return self._own_tables.get(hash_) or self._own_tables.setdefault(
            hash_, Shard(name, self.place_of(name), hash_, self.home_of(hash_))
        )

    def create_own_table(self, hash_: int) -> Shard:
        own = self.own_table(hash_)
        with own.failing_clearly():
            if is_stillborn(own.place):
                with self._place.locked():
                    if is_stillborn(own.place):
                        own.place.delete_all()
        self._create_if_missing(own, tables.SHARD)
        return own

    def hashes_with_tables(self) -> list[int]:
        """Of the scopes that have moved, or are moving."""
        return [int(match[1], 16) for name in self.table_names() if (match := OWN_TABLE.fullmatch(name))]

    def table_names(self) -> list[str]:
        with self.keys.failing_clearly():
            return [name.removesuffix(".lance") for name in self._place.listing()]

    def abort_dead_uploads(self, idle_seconds: float) -> None:
        with self.keys.failing_clearly():
            self._place.abort_dead_uploads(idle_seconds)

    def table(self, name: str) -> Table:
        """A handle of its own on any table."""
        table = Table(name, self.place_of(name))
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
            if not table.place.listing():
                with self._place.locked():
                    create_table(table.place, tables.KEYS if table is self.keys else tables.SHARD)

    def check(self) -> None:
        """Raise unless the store can still be read."""
        self._recorded_shard_count()

    def place_of(self, table: str) -> Place:
        return self._place.below(f"{table}.lance")

    def _create_if_missing(self, table: Table, schema: pa.Schema) -> None:
        with table.failing_clearly():
            if not versions_in(table.place):
                with self._place.locked():
                    create_table(table.place, schema)

    def _create_if_new(self, shard_count: int) -> None:
        names = {name for name in self._place.listing() if not name.startswith(".")} - {"lost+found"}
        if names and f"{MARKER}.lance" not in names:
            raise SetupError(
                f"{self._place.uri} is not a scopefuse store, and holds other files; choose another folder"
            )
        self._place.prepare_for_writing()
        if not self._marker_records():
            with self._place.locked():
                if not self._marker_records():
                    self._create(shard_count)

    def _create(self, shard_count: int) -> None:
        """The marker is begun first and filled last, so a creation that was killed can be run again."""
        shards = dict.fromkeys(_shard_names(shard_count), tables.SHARD)
        for name, schema in {MARKER: tables.STORE, **shards, "keys": tables.KEYS, **OPTIONAL_TABLES}.items():
            create_table(self.place_of(name), schema)
        marker = self.table(MARKER)
        record = {"format": tables.FORMAT, "shards": shard_count}
        marker.append(pa.Table.from_pylist([record], tables.STORE), marker.latest())

    def _marker_records(self) -> list[dict[str, int]]:
        marker = self.table(MARKER)
        return (
            list(marker.reading(marker.latest(), Snapshot.to_table).to_pylist())
            if versions_in(marker.place)
            else []
        )

    def _recorded_shard_count(self) -> int:
        records = self._marker_records()
        if not records:
            raise SetupError(f"there is no scopefuse store in {self._place.uri}")
        record = max(records, key=lambda record: record["format"])
        if record["format"] > tables.FORMAT:
            raise SetupError(
                f"the store in {self._place.uri} has format {record['format']}, and this scopefuse reads "
                f"up to {tables.FORMAT}; upgrade scopefuse"
            )
        return record["shards"]


def _shard_names(count: int) -> list[str]:
    return [f"shard-{number:04}" for number in range(count)]
