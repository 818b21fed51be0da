"""A scope's newest revisions: in memory and encoded, which is compact and quick to load, or left in the table."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from typing import Generic, NamedTuple, TypeVar

import orjson
import pyarrow as pa

from cluster.concurrency.cache import Cache
from cluster.store import ADDRESS, ScopeLog
from cluster.store.entries import bodies, of_kind, sliced, tuples
from schemas.families import TOPIC
from schemas.storage.records import ACTIVE, Artifact
from schemas.storage.tables import ARTIFACT_ENTRY

Entry = TypeVar("Entry")

ADDRESS_BITS = 64
RECENT_BYTES = 32 * 2**20
BYTES_PER_ID = 110  # its header, a dictionary slot, and its place in a listing's order
BYTES_PER_RECENCY = 80  # topics are also listed by a text of their age and id
COPIED_BYTES = 2**20  # at once, with the GIL


class SearchView(NamedTuple):
    """What a search needs of an artifact."""

    revision: int
    eligible: bool
    result: bytes
    """A `SearchResult` without scores, as JSON."""


class Head:
    __slots__ = ("_search_view", "body")

    def __init__(self, body: bytes) -> None:
        self.body = body
        self._search_view: SearchView | None = None

    @property
    def nbytes(self) -> int:
        """With room for the search view. The constant is Python's share."""
        return 2 * len(self.body) + 200

    def artifact(self) -> Artifact:
        return Artifact.decode(self.body)

    def search_view(self) -> SearchView:
        if self._search_view is None:
            artifact = self.artifact()
            lineage = artifact.lineage() | {"publication_source": None, "publication_digest": None}
            lineage |= {"tags": artifact.tags, "context": artifact.context, "metadata": artifact.metadata}
            result = orjson.dumps(artifact.ref() | {"content": artifact.content, "lineage": lineage})
            # Copied, because orjson's bytes keep the whole of their growth buffer.
            self._search_view = SearchView(
                artifact.revision, artifact.state == ACTIVE, bytes(memoryview(result))
            )
        return self._search_view


class Heads(ABC, Generic[Entry]):
    """Changed by one thread at a time, and read by any."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._by_family: dict[str, dict[str, Entry]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_family.values()))

    def ids(self, family: str) -> Collection[str]:
        return self._by_family.get(family, {})

    def change(self, family: str, newer: dict[str, Entry | None]) -> None:
        """None erases."""
        entries = self._by_family.setdefault(family, {})
        replaced = [id_ for id_ in newer if id_ in entries]
        self.nbytes -= self._size([entries[id_] for id_ in replaced]) + _size_of_ids(family, replaced)
        entries.update(written := {id_: entry for id_, entry in newer.items() if entry is not None})
        self.nbytes += self._size(written.values()) + _size_of_ids(family, written)
        for artifact_id in newer.keys() - written.keys():
            entries.pop(artifact_id, None)

    def _entries_of(self, family: str, ids: Iterable[str]) -> dict[str, Entry]:
        entries = self._by_family.get(family, {})
        return {id_: entry for id_ in ids if (entry := entries.get(id_)) is not None}

    @abstractmethod
    def entries(self, rows: pa.Table) -> Iterable[Entry]: ...

    @abstractmethod
    def fetch(self, family: str, ids: Iterable[str]) -> dict[str, Head]:
        """Of those that exist."""

    @abstractmethod
    def _size(self, entries: Collection[Entry]) -> int: ...


class ResidentHeads(Heads[Head]):
    def entries(self, rows: pa.Table) -> Iterable[Head]:
        return (Head(body) for piece in sliced(rows.select(["body"]), COPIED_BYTES) for body in bodies(piece))

    def fetch(self, family: str, ids: Iterable[str]) -> dict[str, Head]:
        return self._entries_of(family, ids)

    def _size(self, entries: Collection[Head]) -> int:
        return sum(head.nbytes for head in entries)


class StoredHeads(Heads[int]):
    """A huge scope's. Each is its row's sequence number and address, in one number. Fetching blocks."""

    PYTHON_BYTES_PER_HEAD = 48  # its number

    def __init__(self, scope_id: str, log: ScopeLog) -> None:
        super().__init__()
        self.nbytes = RECENT_BYTES
        self._scope_id, self._log = scope_id, log
        self._recent: Cache[Head] = Cache(RECENT_BYTES)

    def entries(self, rows: pa.Table) -> Iterable[int]:
        pairs = zip(rows["seq"].to_numpy().tolist(), rows[ADDRESS].to_numpy().tolist(), strict=True)
        return (seq << ADDRESS_BITS | address for seq, address in pairs)

    def relocate(self, rows: pa.Table) -> None:
        """Note old rows' new addresses, to spare fetches a search for them."""
        if not len(rows := of_kind(rows, ARTIFACT_ENTRY)):
            return
        names = tuples(rows, "family", "artifact_id")
        for (family, artifact_id), entry in zip(names, self.entries(rows), strict=True):
            entries = self._by_family.get(family, {})
            if entries.get(artifact_id, 0) >> ADDRESS_BITS == entry >> ADDRESS_BITS:
                entries[artifact_id] = entry

    def fetch(self, family: str, ids: Iterable[str]) -> dict[str, Head]:
        entries = self._entries_of(family, ids)
        heads = {id_: self._recent.peek(entry) for id_, entry in entries.items()}
        if missing := {id_: entries[id_] for id_, head in heads.items() if head is None}:
            for (id_, entry), body in zip(missing.items(), self._read(family, missing), strict=True):
                if body is not None:  # unless it has just been erased
                    heads[id_] = head = Head(body)
                    self._recent.put(entry, head, head.nbytes)
        return {id_: head for id_, head in heads.items() if head is not None}

    def _read(self, family: str, entries: dict[str, int]) -> list[bytes]:
        seqs, addresses = zip(*(divmod(entry, 1 << ADDRESS_BITS) for entry in entries.values()), strict=True)
        names = {"scope_id": [self._scope_id] * len(seqs), "family": [family] * len(seqs)}
        keys = {"seq": seqs, "artifact_id": list(entries), ADDRESS: pa.array(addresses, pa.uint64())}
        return bodies(self._log.fill(pa.table(names | keys), ["body"]))

    def _size(self, entries: Collection[int]) -> int:
        return len(entries) * self.PYTHON_BYTES_PER_HEAD


def _size_of_ids(family: str, ids: Collection[str]) -> int:
    characters = sum(map(len, ids))
    recencies = characters + BYTES_PER_RECENCY * len(ids) if family == TOPIC.name else 0
    return characters + BYTES_PER_ID * len(ids) + recencies
