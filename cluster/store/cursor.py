"""How far a reader has read."""

from collections.abc import Mapping
from typing import NamedTuple

from cluster.store.table import Snapshot, Table


class Position(NamedTuple):
    """A point in the history of one table."""

    version: int
    fragment: int
    """The highest fragment id at that version. Later rows are in higher ones, merged or not."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Position":
        return cls(snapshot.version, max(snapshot.fragment_ids(), default=-1))


START = Position(0, -1)


class Cursor(NamedTuple):
    """A point in the logs of some scopes."""

    positions: Mapping[Table, Position] = {}
    seqs: Mapping[str, int] = {}
    """Each scope's last sequence number that has been read."""

    def position_in(self, table: Table) -> Position:
        return self.positions.get(table, START)

    def has_reached(self, table: Table, snapshot: Snapshot) -> bool:
        return bool(self.positions.get(table, START).version >= snapshot.version)

    def advanced_to(self, table: Table, snapshot: Snapshot, seqs: Mapping[str, int]) -> "Cursor":
        """For a reader that knows the rows up to the snapshot without reading them, such as their writer."""
        return Cursor({**self.positions, table: Position.of(snapshot)}, {**self.seqs, **seqs})


BEGINNING = Cursor()
