"""What a scope's erasures mean for its later writes, in little memory."""

from collections.abc import Iterable
from typing import NamedTuple

from schemas.storage.tombstones import Tombstone, pseudonym

FIELD_BITS = 54
BYTES_PER_ARTIFACT = 150  # measured: two numbers and a dictionary slot


class Floor(NamedTuple):
    """The numbers that an id has used up. It goes on above them, so that no stale precondition holds again."""

    erased_at: int = 0
    """The sequence number of its last erasure."""
    revision: int = 0
    generation: int = 0
    wiped_at: int = 0
    """That of its scope's. No number of the erased scope was higher, so an id that is made again starts above it."""

    @property
    def highest(self) -> int:
        """It rises with each erasure of the artifact or its scope."""
        return max(self.erased_at, self.revision, self.wiped_at)

    def raised_by(self, tombstone: Tombstone) -> "Floor":
        if not tombstone.family:
            return Floor(wiped_at=tombstone.seq)
        return Floor(*map(max, self, (tombstone.seq, tombstone.revision, tombstone.generation, 0)))


NO_FLOOR = Floor()


class Floors:
    """Changed by one thread at a time, and read by any."""

    def __init__(self) -> None:
        self.wiped_at = 0
        self.last_wiped: str | None = None
        """The incarnation that was erased then."""
        self.unnamed: dict[int, str] = {}
        """By sequence number, the families of the erased artifacts whose ids no tombstone gives."""
        self._last_erased_at = 0
        self._wiped: set[str | None] = set()
        self._floors: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._floors) + len(self._wiped) + len(self.unnamed)

    @property
    def nbytes(self) -> int:
        return len(self) * BYTES_PER_ARTIFACT

    def note(self, tombstones: Iterable[Tombstone]) -> None:
        for tombstone in tombstones:
            if tombstone.artifact:
                self._last_erased_at = max(self._last_erased_at, tombstone.seq)
                self.unnamed.pop(tombstone.seq, None)
                key = _key(tombstone.family, tombstone.artifact)
                seq, revision, generation, _ = self._artifact_floor(key).raised_by(tombstone)
                self._floors[key] = (seq << FIELD_BITS | revision) << FIELD_BITS | generation
            elif tombstone.family:
                self.unnamed[tombstone.seq] = tombstone.family
            else:
                self._wiped.add(tombstone.incarnation)
                if tombstone.seq > self.wiped_at:
                    self.wiped_at, self.last_wiped = tombstone.seq, tombstone.incarnation

    def floor(self, family: str, artifact_id: str, incarnation: str = "") -> Floor:
        floor = self._artifact_floor(_key(family, pseudonym(artifact_id))) if self._floors else NO_FLOOR
        if incarnation in self._wiped:  # it is back from an export, which may lack its last revisions
            return Floor(*map(max, floor, (0, self.wiped_at, self.wiped_at, 0)))
        return floor._replace(wiped_at=self.wiped_at) if self.wiped_at else floor

    def was_erased_after(self, seq: int, family: str, artifact_id: str) -> bool:
        return self._last_erased_at > seq and self.floor(family, artifact_id).erased_at > seq

    def _artifact_floor(self, key: int) -> Floor:
        rest, generation = divmod(self._floors.get(key, 0), 1 << FIELD_BITS)
        seq, revision = divmod(rest, 1 << FIELD_BITS)
        return Floor(seq, revision, generation)


def _key(family: str, artifact: str) -> int:
    return hash((family, artifact))
