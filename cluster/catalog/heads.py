"""A scope's newest revisions: in memory and encoded, which is compact and quick to load, or left in the table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

import orjson
import pyarrow as pa

from cluster.concurrency.cache import Cache
from cluster.store import ADDRESS, ScopeLog
from cluster.store.entries import bodies, of_kind, sliced, tuples
from cluster.store.format_1 import with_memory_facts
from cluster.store.scope_log import FEWEST_ROWS, READ_BYTES
from retrieval.rescoring.traits import Traits, traits_of
from schemas.families import TOPIC
from schemas.json import Json
from schemas.storage.records import ACTIVE, Artifact
from schemas.storage.tables import ARTIFACT_ENTRY

Entry = TypeVar("Entry")
Render = Callable[[Artifact], Json]

ADDRESS_BITS = 64
RECENT_BYTES = 32 * 2**20
BYTES_PER_HEAD = 400  # Python's share
BYTES_PER_ID = 110  # its header, a dictionary slot, and its place in a listing's order
BYTES_PER_RECENCY = 80  # topics are also listed by a text of their age and id
LARGE_BYTES = 32 * 2**10
MOST_HEADS_AT_ONCE = 2048
COPIED_BYTES = 2**20  # at once, with the GIL
_BODY = attrgetter("body")


class Status(NamedTuple):
    revision: int
    eligible: bool
    expiry: int
    text_length: int
    is_in_passages: bool


class Head:
    __slots__ = ("_status", "_traits", "_view", "body")

    def __init__(self, body: bytes) -> None:
        self.body = body
        self._status: Status | None = None
        self._traits: Traits | None = None
        self._view: tuple[Render, bytes] | None = None

    @property
    def nbytes(self) -> int:
        """With room for a view and traits."""
        return 2 * len(self.body) + BYTES_PER_HEAD

    def artifact(self) -> Artifact:
        return Artifact.decode(self.body)

    def text(self) -> str:
        """A memory's."""
        return str(orjson.loads(self.body)["content"]["text"])

    def status(self) -> Status:
        if self._status is None:
            artifact = self.artifact()
            length, is_cut = len(artifact.content.get("text", "")), "passage_ends" in (artifact.memory or ())
            self._status = Status(
                artifact.revision, artifact.state == ACTIVE, artifact.expiry, length, is_cut
            )
        return self._status

    def traits(self, span: tuple[int, int] | None) -> Traits:
        """Of a memory: of its whole text, which are kept, or of a span."""
        if span:
            return traits_of(self.artifact(), span)
        if self._traits is None:
            self._traits = traits_of(self.artifact(), (0, self.status().text_length))
        return self._traits

    def view(self, render: Render) -> bytes:
        """As JSON. The last one is kept."""
        if (view := self._view) is None or view[0] is not render:
            # Copied, because orjson's bytes keep the whole of their growth buffer.
            view = self._view = render, bytes(memoryview(orjson.dumps(render(self.artifact()))))
        return view[1]


def body_bytes(heads: Iterable[Head]) -> int:
    return sum(map(len, map(_BODY, heads)))


def are_large(heads: Iterable[Head]) -> bool:
    """Whether decoding or encoding them would hold up an event loop."""
    return body_bytes(heads) > LARGE_BYTES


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
        replaced = [id_ for id_ in newer if id_ in entries] if entries else []
        self.nbytes -= self._size([entries[id_] for id_ in replaced]) + _size_of_ids(family, replaced)
        entries.update(written := {id_: entry for id_, entry in newer.items() if entry is not None})
        self.nbytes += self._size(written.values()) + _size_of_ids(family, written)
        for artifact_id in newer.keys() - written.keys() if len(written) < len(newer) else ():
            entries.pop(artifact_id, None)

    def walk(self, family: str, ids: Sequence[str], caches: bool = False) -> Iterator[dict[str, Head]]:
        """Those that exist, in order, a few megabytes at a time."""
        start, count = 0, 4 * FEWEST_ROWS
        while start < len(ids):
            yield (heads := self.fetch(family, ids[start : start + count], caches))
            start, nbytes = start + count, body_bytes(heads.values())
            count = min(FEWEST_ROWS * count, MOST_HEADS_AT_ONCE, count * READ_BYTES // (nbytes or 1) + 1)

    def _entries_of(self, family: str, ids: Iterable[str]) -> dict[str, Entry]:
        entries = self._by_family.get(family, {})
        return {id_: entry for id_ in ids if (entry := entries.get(id_)) is not None}

    @abstractmethod
    def entries(self, rows: pa.Table) -> Iterable[Entry]: ...

    @abstractmethod
    def fetch(self, family: str, ids: Iterable[str], caches: bool = True) -> dict[str, Head]:
        """Of those that exist."""

    @abstractmethod
    def _size(self, entries: Collection[Entry]) -> int: ...


class ResidentHeads(Heads[Head]):
    def entries(self, rows: pa.Table) -> Iterable[Head]:
        return map(Head, chain.from_iterable(map(bodies, sliced(rows.select(["body"]), COPIED_BYTES))))

    def fetch(self, family: str, ids: Iterable[str], caches: bool = True) -> dict[str, Head]:
        return self._entries_of(family, ids)

    def _size(self, entries: Collection[Head]) -> int:
        return 2 * body_bytes(entries) + BYTES_PER_HEAD * len(entries)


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

    def fetch(self, family: str, ids: Iterable[str], caches: bool = True) -> dict[str, Head]:
        entries = self._entries_of(family, ids)
        heads = {id_: self._recent.peek(entry) for id_, entry in entries.items()}
        if missing := {id_: entries[id_] for id_, head in heads.items() if head is None}:
            for (id_, entry), body in zip(missing.items(), self._read(family, missing), strict=True):
                if body is not None:  # unless it has just been erased
                    heads[id_] = head = Head(body)
                    if caches:
                        self._recent.put(entry, head, head.nbytes)
        return {id_: head for id_, head in heads.items() if head is not None}

    def _read(self, family: str, entries: dict[str, int]) -> list[bytes]:
        seqs, addresses = zip(*(divmod(entry, 1 << ADDRESS_BITS) for entry in entries.values()), strict=True)
        names = {"scope_id": [self._scope_id] * len(seqs), "family": [family] * len(seqs)}
        keys = {"seq": seqs, "artifact_id": list(entries), ADDRESS: pa.array(addresses, pa.uint64())}
        rows = self._log.fill(named := pa.table(names | keys), ["revision", "body"])
        rows = pa.table({name: table[name] for table in (named, rows) for name in table.column_names})
        return bodies(with_memory_facts(self._log, rows))

    def _size(self, entries: Collection[int]) -> int:
        return len(entries) * self.PYTHON_BYTES_PER_HEAD


def _size_of_ids(family: str, ids: Collection[str]) -> int:
    characters = sum(map(len, ids))
    recencies = characters + BYTES_PER_RECENCY * len(ids) if family == TOPIC.name else 0
    return characters + BYTES_PER_ID * len(ids) + recencies
