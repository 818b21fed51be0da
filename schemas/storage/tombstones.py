"""What a store remembers of erasures and revocations. Both are stored as JSON, and hold ids only as hashes."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, NamedTuple, Self

import orjson
from pydantic import Field

from schemas.fields import Count

WHOLE_SCOPE = "", ""
"""In place of a family and an artifact's id."""


def pseudonym(id_: str) -> str:
    """Part of the format: what stands for an id that must not be kept. No id holds a slash."""
    return "/" + hashlib.sha256(id_.encode()).hexdigest()[:32]


class Tombstone(NamedTuple):
    """An erasure. It covers what was created before its sequence number, so it needs no clock."""

    scope: str
    """A pseudonym, like `artifact`."""
    scope_hash: Annotated[int, Field(ge=0, lt=2**63)]
    seq: Count
    incarnation: str | None = None
    """None stands for any. Releases that kept no tombstones did not record it."""
    family: str = ""
    """Empty for the whole scope."""
    artifact: str = ""
    """Empty for the whole scope, or if such a release has purged the id."""
    revision: Count = 0
    """The highest that the artifact has had, like `generation`."""
    generation: Count = 0

    def encode(self) -> bytes:
        return orjson.dumps(self._asdict())

    @classmethod
    def decode(cls, body: bytes | str) -> Self:
        return cls(**orjson.loads(body))

    @property
    def is_unnamed(self) -> bool:
        return bool(self.family and not self.artifact)

    def at(self, seq: int) -> "Tombstone":
        """For an erasure at that number whose artifact is not at hand. No revision is above a sequence number."""
        floors = (seq, max(seq, self.generation)) if self.artifact else (0, 0)
        return self._replace(seq=seq, revision=floors[0], generation=floors[1])

    def covers(self, incarnation: str, created_at_seq: int) -> bool:
        return created_at_seq < self.seq and self.incarnation in (None, incarnation)


class Inventory(NamedTuple):
    """What a store or an export holds of one scope, for tombstones to be checked against."""

    incarnation: str
    created: dict[tuple[str, str], int]
    """The first sequence number of each artifact, and of the whole scope."""

    def covered_by(self, tombstones: Iterable[Tombstone]) -> dict[tuple[str, str], Tombstone]:
        """Its artifacts that these have erased, or else the whole scope."""
        ours = sorted(
            (t for t in tombstones if t.incarnation in (None, self.incarnation)), key=lambda t: t.seq
        )
        last = {(t.family, t.artifact): t for t in ours}
        if (wipe := last.pop(WHOLE_SCOPE, None)) and self.created.get(WHOLE_SCOPE, 0) < wipe.seq:
            return {WHOLE_SCOPE: wipe}
        return {
            (family, id_): tombstone
            for (family, id_), seq in (self.created.items() if last else ())
            if (tombstone := last.get((family, pseudonym(id_)))) and seq < tombstone.seq
        }


def by_scope(tombstones: Iterable[Tombstone]) -> dict[str, list[Tombstone]]:
    grouped: dict[str, list[Tombstone]] = {}
    for tombstone in tombstones:
        grouped.setdefault(tombstone.scope, []).append(tombstone)
    return grouped


def essential(tombstones: Iterable[Tombstone]) -> list[Tombstone]:
    """Without those that a later erasure of the same artifact, or of its scope, makes needless."""
    ordered = sorted(tombstones, key=lambda t: t.seq)
    named = {(t.scope, t.seq) for t in ordered if t.artifact}
    last = {
        (t.scope, t.incarnation, t.family, t.artifact): t
        for t in ordered
        if not (t.is_unnamed and (t.scope, t.seq) in named)
    }
    return [t for t in last.values() if last.get((t.scope, t.incarnation, "", ""), t).seq <= t.seq]


class Revocation(NamedTuple):
    """The most that a key may still do. A key only ever loses, so these combine in any order."""

    key: str
    """The pseudonym of its id."""
    revoked_at: str | None = None
    scopes: tuple[str, ...] | None = None
    """The pseudonyms of those that it has kept. None takes no scope from it."""

    def encode(self) -> bytes:
        return orjson.dumps(self._asdict())

    @classmethod
    def decode(cls, body: bytes | str) -> Self:
        fields = orjson.loads(body)
        return cls(**fields | {"scopes": None if fields["scopes"] is None else tuple(fields["scopes"])})

    def combined_with(self, other: "Revocation") -> "Revocation":
        revoked_at = min(filter(None, (self.revoked_at, other.revoked_at)), default=None)
        limits = [set(each.scopes) for each in (self, other) if each.scopes is not None]
        scopes = tuple(sorted(set.intersection(*limits))) if limits else None
        return Revocation(self.key, revoked_at, scopes)


def combined(revocations: Iterable[Revocation]) -> dict[str, Revocation]:
    """One for each key."""
    by_key: dict[str, Revocation] = {}
    for revocation in revocations:
        by_key[revocation.key] = revocation.combined_with(by_key.get(revocation.key, revocation))
    return by_key
