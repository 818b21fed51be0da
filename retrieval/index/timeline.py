"""Which revisions of a scope's artifacts were eligible for search at each sequence number."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import orjson

from retrieval.context.contexts import Contexts
from retrieval.filters.fields import FieldColumns
from retrieval.index.growable import Growable
from retrieval.index.hashing import Strings
from retrieval.index.ids import Ids
from retrieval.kernels import Bools, Bytes, Ints, Longs, Out, Table, kernel
from schemas.fields import microseconds
from schemas.storage.records import Artifact

FOREVER = np.iinfo(np.int64).max
NO_DOCUMENT = NO_SPAN = -1
ERASED = 0  # as a document of its own, it parts an artifact from a later one with the same id
MIXER = 0x2545F4914F6CDD1D  # odd, so that no two sequence numbers share a product
NO_CONTEXT = "{}"

INELIGIBLE, ELIGIBLE, ONLY_PASSAGES = range(3)  # the kinds of event
ARTIFACT, PREVIOUS, OPEN_SPAN = range(3)  # the columns of the documents
DOCUMENT, START, END = range(3)  # and those of the spans, which do not include their end


class Events(NamedTuple):
    """Events in columns. Each is a write to one artifact, or the arrival of passages for one of its revisions."""

    seqs: Longs
    artifact_ids: Strings
    revisions: Longs  # ERASED for an erasure
    kinds: Bytes
    contexts: Sequence[str | None]  # as JSON
    memories: Sequence[Artifact] = ()
    """Those of the eligible events, for a timeline that has columns of fields."""


class Timeline:
    """Numbers each revision as a *document*, and keeps the *spans* of sequence numbers in which it was eligible.

    Nothing is overwritten, so a search that is pinned to an earlier number gets that number's answer.
    """

    def __init__(self) -> None:
        self.artifact_ids = Ids()
        self.revisions = Growable(np.int64)
        self.contexts = Contexts()
        self.closed_spans = 0
        self.fields = FieldColumns()
        """With a row for each span. Only of the fields that searches have filtered by."""
        self._newest = Growable(np.int32)  # each artifact's document
        self._documents, self._first_seqs = Growable(np.int32, 3), Growable(np.int64)
        self._spans = Growable(np.int64, 3)
        self._expiring_spans, self._expiries = Growable(np.int32), Growable(np.int64)

    def __len__(self) -> int:
        return len(self.revisions)

    @property
    def nbytes(self) -> int:
        documents = self.artifact_ids, self.revisions, self.contexts, self._newest, self._documents
        spans = self._first_seqs, self._spans, self._expiring_spans, self._expiries, self.fields
        return sum([part.nbytes for part in (*documents, *spans)])

    @property
    def span_count(self) -> int:
        return len(self._spans)

    @property
    def open_spans(self) -> int:
        return len(self._spans) - self.closed_spans

    def record(self, events: Events, as_of: int = FOREVER) -> Ints:
        """Take events in the order of their sequence numbers, and return the document of each.

        Passages of a revision that the timeline never held, or not yet by `as_of`, get NO_DOCUMENT.
        """
        artifacts, first_span = self.artifact_ids.add(events.artifact_ids), len(self._spans)
        ineligible, eligible, _ = np.bincount(events.kinds, minlength=3).tolist()
        first, by_document = len(self), (self._documents, self.revisions, self._first_seqs)
        documents, is_new, count, closed = _record(
            artifacts,
            events.seqs,
            events.revisions,
            events.kinds,
            as_of,
            self._newest.resize(len(self.artifact_ids), NO_DOCUMENT),
            first,
            first_span,
            self._spans.resize(first_span + eligible),
            *[column.resize(first + ineligible + eligible) for column in by_document],
        )
        for column in by_document:
            column.resize(count)
        self.closed_spans += closed
        if ineligible + eligible:
            self._read_contexts(events, is_new, first_span)
        self.fields.add(range(first_span, len(self._spans)), events.memories)
        return documents

    def _read_contexts(self, events: Events, is_new: Bools, first_span: int) -> None:
        encoded = ",".join([context or NO_CONTEXT for context in events.contexts])
        contexts = orjson.loads(f"[{encoded}]")
        self.contexts.add(list(compress(contexts, is_new.tolist())))
        if '"expires":' in encoded:
            of_spans = enumerate(compress(contexts, (events.kinds == ELIGIBLE).tolist()), first_span)
            expiries = {span: microseconds(own["expires"]) for span, own in of_spans if "expires" in own}
            self._expiring_spans.extend(list(expiries))
            self._expiries.extend(list(expiries.values()))

    def documents_at(self, seq: int, artifact_ids: Strings, revisions: Longs) -> Ints:
        """The document of each revision as of `seq`. An unknown revision gets one that is never eligible."""
        erasure = np.array([seq]), Strings.of([""]), np.array([ERASED]), np.array([INELIGIBLE], np.uint8)
        (nobody,) = self.record(Events(*erasure, [NO_CONTEXT]))
        kinds = np.full(len(revisions), ONLY_PASSAGES, np.uint8)
        known = self.record(Events(np.full(len(kinds), seq), artifact_ids, revisions, kinds, ()), seq)
        return np.where(known == NO_DOCUMENT, nobody, known)

    def ids_of(self, documents: Ints) -> list[str]:
        return self.artifact_ids.named(self._documents.values[documents, ARTIFACT].astype(np.int64))

    def heads_of(self, artifact_ids: Sequence[str], eligible: Bools) -> Ints:
        """The eligible document of each artifact that has one."""
        artifacts = self.artifact_ids.find(artifact_ids)
        return _heads(artifacts, self._newest.values, self._documents.values, eligible)

    def spans_begun_by(self, artifact_ids: Sequence[str], seqs: Longs) -> Longs:
        """The span that each write began, or NO_SPAN."""
        if not len(self._spans):
            return np.full(len(seqs), NO_SPAN)
        documents, starts, _ = self._spans.values.T
        keys = self._documents.values[documents, ARTIFACT] + starts * MIXER
        order, wanted = keys.argsort(), self.artifact_ids.find(artifact_ids) + seqs * MIXER
        spans = order[np.minimum(keys.searchsorted(wanted, sorter=order), len(keys) - 1)]
        return np.where((keys[spans] == wanted) & (starts[spans] == seqs), spans, NO_SPAN)

    def expired_by(self, clock: int) -> int:
        """How many spans. Two clocks with the same count see the same."""
        return int(np.count_nonzero(self._expiries.values <= clock)) if len(self._expiries) else 0

    def spans_at(self, seq: int, clock: int) -> Ints:
        """For each document, its span if it was an eligible head at `seq` and has not expired, or else NO_SPAN."""
        expiring, expiries = self._expiring_spans.values, self._expiries.values
        return _spans_at(self._spans.values, expiring, expiries, len(self), seq, clock)


@kernel
def _record(
    artifacts: Longs,
    seqs: Longs,
    written: Longs,
    kinds: Bytes,
    as_of: int,
    newest: Out[Ints],
    count: int,
    span: int,
    spans: Out[Table[Longs]],
    documents: Out[Table[Ints]],
    revisions: Out[Longs],
    first_seqs: Out[Longs],
) -> tuple[Ints, Bools, int, int]:
    """Each event's document and whether it is new, the count of documents, and how many spans were closed."""
    found, is_new, closed = np.empty(len(seqs), np.int32), np.empty(len(seqs), np.bool_), 0
    for event, artifact in enumerate(artifacts):
        document, revision, is_new[event] = newest[artifact], written[event], False
        if kinds[event] == ONLY_PASSAGES:
            while document != NO_DOCUMENT and (
                revisions[document] != revision or first_seqs[document] > as_of
            ):
                is_erasure = revisions[document] == ERASED and first_seqs[document] <= as_of
                document = NO_DOCUMENT if is_erasure else documents[document, PREVIOUS]
        elif document != NO_DOCUMENT and documents[document, OPEN_SPAN] != NO_SPAN:
            spans[documents[document, OPEN_SPAN], END], closed = seqs[event], closed + 1
            documents[document, OPEN_SPAN] = NO_SPAN
        if kinds[event] != ONLY_PASSAGES and (document == NO_DOCUMENT or revisions[document] != revision):
            documents[count, ARTIFACT], documents[count, PREVIOUS] = artifact, document
            documents[count, OPEN_SPAN], revisions[count], first_seqs[count] = NO_SPAN, revision, seqs[event]
            document = newest[artifact] = count
            is_new[event], count = True, count + 1
        if kinds[event] == ELIGIBLE:
            spans[span, DOCUMENT], spans[span, START], spans[span, END] = document, seqs[event], FOREVER
            documents[document, OPEN_SPAN], span = span, span + 1
        found[event] = document
    return found, is_new, count, closed


@kernel
def _heads(artifacts: Longs, newest: Ints, documents: Table[Ints], eligible: Bools) -> Ints:
    heads, count = np.empty(len(artifacts), np.int32), 0
    for artifact in artifacts:
        document = newest[artifact] if artifact >= 0 else NO_DOCUMENT
        while document != NO_DOCUMENT and not eligible[document]:
            document = documents[document, PREVIOUS]
        if document != NO_DOCUMENT:
            heads[count], count = document, count + 1
    return heads[:count]


@kernel
def _spans_at(spans: Table[Longs], expiring: Ints, expiries: Longs, count: int, seq: int, clock: int) -> Ints:
    held = np.empty(count, np.int32)
    held[:] = NO_SPAN
    for span in range(len(spans)):
        if spans[span, START] <= seq < spans[span, END]:
            held[np.uint32(spans[span, DOCUMENT])] = span
    for at, span in enumerate(expiring):
        if expiries[at] <= clock and held[spans[span, DOCUMENT]] == span:
            held[spans[span, DOCUMENT]] = NO_SPAN
    return held
