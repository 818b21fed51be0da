"""A store: a folder of Lance tables, with a record of its format and shard count."""

import functools
import os
from pathlib import Path

import pyarrow as pa

from cluster.store.files import locked, make_folder
from cluster.store.shard import Shard, scope_hash
from cluster.store.table import Table, create_table, table_exists
from schemas import tables
from schemas.errors import SetupError

MARKER = "store.lance"
# A store that lacks one of these gets it on first use.
OPTIONAL_TABLES = {"analyzers": tables.ANALYZERS, "jobs": tables.JOBS, "queries": tables.QUERIES}


class Store:
    def __init__(self, location: str, create_with_shards: int | None = None) -> None:
        """Open a store. Given a shard count, open it for writing, and create it if the folder is new or empty."""
        if "://" in location:
            raise SetupError(f"cannot open {location}: the store must be a local folder")
        self._folder = Path(location)
        try:
            if create_with_shards:
                self._prepare_for_writing(create_with_shards)
            self.shard_count = self._recorded_shard_count()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
            raise SetupError(f"cannot use {location} as a store: {reason}") from None
        self._shards: dict[int, Shard] = {}

    def shard(self, number: int) -> Shard:
        if number not in self._shards:
            self._shards.setdefault(number, Shard(self._shard_path(number)))
        return self._shards[number]

    def shard_of(self, scope_id: str) -> Shard:
        return self.shard(scope_hash(scope_id) % self.shard_count)

    def shards(self) -> list[Shard]:
        return list(map(self.shard, range(self.shard_count)))

    def table(self, name: str) -> Table:
        """A handle of its own on any table."""
        path = self._folder / f"{name}.lance"
        if name in OPTIONAL_TABLES and not table_exists(path):
            with locked(self._folder):
                create_table(path, OPTIONAL_TABLES[name])
        return Table(path)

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

    def check(self) -> None:
        """Raise unless the store can still be read."""
        self._recorded_shard_count()

    def _shard_path(self, number: int) -> Path:
        return self._folder / f"shard-{number:04}.lance"

    def _prepare_for_writing(self, shard_count: int) -> None:
        make_folder(self._folder)
        if not os.access(self._folder, os.W_OK):
            raise SetupError(f"cannot use {self._folder} as a store: the folder is not writable")
        names = {entry.name for entry in self._folder.iterdir() if not entry.name.startswith(".")} - {
            "lost+found"
        }
        if names and not (self._folder / MARKER).exists():
            raise SetupError(
                f"{self._folder} is not a scopefuse store, and holds other files; choose another folder"
            )
        with locked(self._folder):
            if not self._marker_records():
                self._create(shard_count)

    def _create(self, shard_count: int) -> None:
        """The marker is begun first and filled last, so a creation that was killed can be run again."""
        create_table(self._folder / MARKER, tables.STORE)
        for number in range(shard_count):
            create_table(self._shard_path(number), tables.SHARD)
        for name, schema in {"keys": tables.KEYS, **OPTIONAL_TABLES}.items():
            create_table(self._folder / f"{name}.lance", schema)
        marker = Table(self._folder / MARKER)
        record = {"format": tables.FORMAT, "shards": shard_count}
        marker.append(pa.Table.from_pylist([record], tables.STORE), marker.latest())

    def _marker_records(self) -> list[dict[str, int]]:
        marker = self._folder / MARKER
        return list(Table(marker).latest().to_table().to_pylist()) if table_exists(marker) else []

    def _recorded_shard_count(self) -> int:
        records = self._marker_records()
        if not records:
            raise SetupError(f"there is no scopefuse store in {self._folder}")
        record = max(records, key=lambda record: record["format"])
        if record["format"] > tables.FORMAT:
            raise SetupError(
                f"the store in {self._folder} has format {record['format']}, and this scopefuse reads "
                f"up to {tables.FORMAT}; upgrade scopefuse"
            )
        return record["shards"]
