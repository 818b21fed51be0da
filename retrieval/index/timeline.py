"""Which revisions of a scope's artifacts were eligible for search at each sequence number."""

import sys
from array import array
from collections.abc import Callable, Sequence
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from retrieval.context.contexts import Contexts
from retrieval.filters.fields import FieldColumns
from retrieval.index.growable import Growable
from schemas.fields import microseconds
from schemas.storage.records import Artifact

FOREVER = np.iinfo(np.int64).max
NO_DOCUMENT = NO_SPAN = -1
ERASED = 0  # as a document of its own, it parts an artifact from a later one with the same id
MIXER = 0x2545F4914F6CDD1D  # odd, so that no two sequence numbers share a product
NO_CONTEXT = '{"time": "1970-01-01T00:00:00Z"}'
BYTES_PER_DOCUMENT = 160  # measured: its id's header, its number, a dictionary slot and list entries
MOST_UNREAD_BYTES = 2**17  # of contexts, which a search reads in a millisecond or two


class Events(NamedTuple):
    """Events in columns. Each is a write to one artifact, or the arrival of passages for one of its revisions."""

    seqs: Sequence[int]
    artifact_ids: Sequence[str]
    revisions: Sequence[int]  # ERASED for an erasure
    eligible: Sequence[bool | None]  # None where only passages arrive
    contexts: Sequence[str]  # as JSON
    memories: Sequence[Artifact] = ()
    """Those of the eligible events, for a timeline that has columns of fields."""


class Timeline:
    """Numbers each revision as a *document*, and keeps the *spans* of sequence numbers in which it was eligible.

    Nothing is overwritten, so a search that is pinned to an earlier number gets that number's answer.
    """

    def __init__(self) -> None:
        self.artifact_ids: list[str] = []
        self.revisions: list[int] = []
        self.closed_spans = 0
        self.on_growth: Callable[[], None] = lambda: None
        """Called when a search has left something in the timeline or its index that changes their `nbytes`."""
        self._first_seqs = array("q")
        self._open_span = array("i")
        self._newest_document: dict[str, int] = {}
        self._previous_document: dict[int, int] = {}
        self._contexts = Contexts()
        self._unread_contexts: list[str] = []
        self._spans = Growable(np.int64, 3)  # document, first sequence number, first one no longer
        self._expiring_spans, self._expiries = Growable(np.int32), Growable(np.int64)
        self.fields = FieldColumns()
        """With a row for each span. Only of the fields that searches have filtered by."""
        self._id_bytes = self._unread_bytes = 0

    @property
    def nbytes(self) -> int:
        entries = len(self.artifact_ids) + len(self._previous_document)
        spans = self._spans.nbytes + self._expiring_spans.nbytes + self._expiries.nbytes + self.fields.nbytes
        contexts = self._contexts.nbytes + self._unread_bytes
        return spans + contexts + entries * BYTES_PER_DOCUMENT + self._id_bytes

    @property
    def span_count(self) -> int:
        return len(self._spans)

    @property
    def open_spans(self) -> int:
        return len(self._spans) - self.closed_spans

    def record(self, events: Events) -> Sequence[int]:
        """Take events in the order of their sequence numbers, and return the document of each.

        Passages of a revision that the timeline never held get NO_DOCUMENT.
        """
        ids, first_span, first_document = events.artifact_ids, len(self._spans), len(self.artifact_ids)
        closed_at: dict[int, int] = {}
        are_distinct = all(events.eligible) and len(set(ids)) == len(ids)
        are_new = are_distinct and self._newest_document.keys().isdisjoint(ids)
        documents, contexts = self._add_artifacts(events) if are_new else self._apply(events, closed_at)
        self._id_bytes += sum(map(len, self.artifact_ids[first_document:]))
        if contexts:
            self._unread_contexts.append(encoded := f"[{','.join(contexts)}]")
            self._unread_bytes += sys.getsizeof(encoded)
            if self._unread_bytes > MOST_UNREAD_BYTES:
                self._read_contexts()

        owners, starts = (list(compress(column, events.eligible)) for column in (documents, events.seqs))
        self._spans.extend(np.transpose([owners, starts, [FOREVER] * len(owners)]))
        self._spans.values[list(closed_at), 2] = list(closed_at.values())
        self.closed_spans += len(closed_at)
        self._note_expiries(first_span, list(compress(events.contexts, events.eligible)))
        self.fields.add(range(first_span, len(self._spans)), events.memories)
        return documents

    def _note_expiries(self, first_span: int, contexts: list[str]) -> None:
        # Inside a JSON string the quotes would be escaped, so this finds only the key.
        expiring = {
            span: context for span, context in enumerate(contexts, first_span) if '"expires":' in context
        }
        self._expiring_spans.extend(list(expiring))
        self._expiries.extend(
            [microseconds(orjson.loads(context)["expires"]) for context in expiring.values()]
        )

    def _add_artifacts(self, events: Events) -> tuple[Sequence[int], Sequence[str]]:
        """A fast path of `_apply` for the first writes of eligible artifacts, of which most loads consist."""
        first, count = len(self.artifact_ids), len(events.seqs)
        documents = range(first, first + count)
        self._newest_document.update(zip(events.artifact_ids, documents, strict=True))
        self.artifact_ids += events.artifact_ids
        self.revisions += events.revisions
        self._first_seqs.extend(events.seqs)
        self._open_span.extend(range(len(self._spans), len(self._spans) + count))
        return documents, events.contexts

    def _apply(self, events: Events, closed_at: dict[int, int]) -> tuple[Sequence[int], Sequence[str]]:
        """Each event's document, and the contexts of the new ones."""
        documents, contexts, next_span = [], [], len(self._spans)
        for seq, artifact_id, revision, eligible, context in zip(*events[:-1], strict=True):
            if eligible is None:
                documents.append(self._known_document(artifact_id, revision))
                continue
            document = newest = self._newest_document.get(artifact_id, NO_DOCUMENT)
            if newest != NO_DOCUMENT and (span := self._open_span[newest]) != NO_SPAN:
                closed_at[span], self._open_span[newest] = seq, NO_SPAN
            if newest == NO_DOCUMENT or self.revisions[newest] != revision:
                document = self._newest_document[artifact_id] = len(self.artifact_ids)
                if newest != NO_DOCUMENT:
                    self._previous_document[document] = newest
                self.artifact_ids.append(artifact_id)
                self.revisions.append(revision)
                self._first_seqs.append(seq)
                self._open_span.append(NO_SPAN)
                contexts.append(context)
            if eligible:
                self._open_span[document], next_span = next_span, next_span + 1
            documents.append(document)
        return documents, contexts

    def _known_document(self, artifact_id: str, revision: int, seq: int = FOREVER) -> int:
        document = self._newest_document.get(artifact_id, NO_DOCUMENT)
        while document != NO_DOCUMENT and (
            self.revisions[document] != revision or self._first_seqs[document] > seq
        ):
            is_erasure = self.revisions[document] == ERASED and self._first_seqs[document] <= seq
            document = NO_DOCUMENT if is_erasure else self._previous_document.get(document, NO_DOCUMENT)
        return document

    def documents_at(self, seq: int, artifact_ids: Sequence[str], revisions: Sequence[int]) -> list[int]:
        """The document of each revision as of `seq`. An unknown revision gets one that is never eligible."""
        (nobody,) = self.record(Events([seq], [""], [ERASED], [False], [NO_CONTEXT]))
        known = map(self._known_document, artifact_ids, revisions, repeat(seq))
        return [nobody if document == NO_DOCUMENT else document for document in known]

    def contexts(self) -> Contexts:
        """Parses the latest contexts only when a search needs them, so that a small scope's load stays quick."""
        if self._unread_contexts:
            self._read_contexts()
            self.on_growth()
        return self._contexts

    def _read_contexts(self) -> None:
        self._contexts.add(self._unread_contexts)
        self._unread_contexts, self._unread_bytes = [], 0

    def head_of(self, artifact_id: str, eligible: NDArray[np.bool_]) -> int | None:
        """The artifact's document among the eligible ones."""
        document = self._newest_document.get(artifact_id)
        while document is not None and not eligible[document]:
            document = self._previous_document.get(document)
        return document

    def heads_of(self, artifact_ids: Sequence[str], eligible: NDArray[np.bool_]) -> NDArray[np.intp]:
        """The eligible document of each artifact that has one."""
        heads = (self.head_of(artifact_id, eligible) for artifact_id in artifact_ids)
        return np.array([head for head in heads if head is not None], np.intp)

    def spans_begun_by(self, artifact_ids: Sequence[str], seqs: NDArray[np.int64]) -> NDArray[np.intp]:
        """The span that each write began, or NO_SPAN."""
        if not len(self._spans):
            return np.full(len(seqs), NO_SPAN)
        documents, starts, _ = self._spans.values.T
        keys = _hashes(self.artifact_ids)[documents] + starts * MIXER
        order, wanted = keys.argsort(), _hashes(artifact_ids) + seqs * MIXER
        spans = order[np.minimum(keys.searchsorted(wanted, sorter=order), len(keys) - 1)]
        return np.where(keys[spans] == wanted, spans, NO_SPAN)

    def expired_by(self, clock: int) -> int:
        """How many spans. Two clocks with the same count see the same."""
        return int(np.count_nonzero(self._expiries.values <= clock)) if len(self._expiries) else 0

    def spans_at(self, seq: int, clock: int) -> NDArray[np.int32]:
        """For each document, its span if it was an eligible head at `seq` and has not expired, or else NO_SPAN."""
        documents, starts, ends = self._spans.values.T
        held = (starts <= seq) & (seq < ends)
        held[self._expiring_spans.values[self._expiries.values <= clock]] = False
        spans = np.full(len(self.artifact_ids), NO_SPAN, np.int32)
        spans[documents[held]] = held.nonzero()[0]
        return spans


def _hashes(ids: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, ids), np.int64, len(ids))
