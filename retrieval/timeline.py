"""Which revisions of a scope's artifacts were eligible for search at each sequence number."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.contexts import Contexts
from retrieval.growable import Growable
from retrieval.ranking import Filter

FOREVER = np.iinfo(np.int64).max
NO_DOCUMENT = -1
ERASED = 0  # as a document of its own, it parts an artifact from a later one with the same id
PYTHON_BYTES_PER_SPAN = 230  # measured: its id, dictionary slots and list entries
PYTHON_BYTES_PER_TAG = 48
BYTES_PER_CONTEXT = 160  # a typical one as JSON, which is more than it takes once read


class Event(NamedTuple):
    """A write to one artifact, or the arrival of passages for one of its revisions."""

    seq: int
    artifact_id: str
    revision: int
    """ERASED for an erasure."""
    eligible: bool | None
    """None where only passages arrive."""
    kind: str | None
    tag_keys: list[str]
    context: str
    """As JSON."""


class Timeline:
    """Numbers each revision as a *document*, and keeps the *spans* of sequence numbers in which it was eligible.

    Nothing is overwritten, so a search that is pinned to an earlier number gets that number's answer.
    """

    def __init__(self) -> None:
        self.artifact_ids: list[str] = []
        self.revisions: list[int] = []
        self._newest_document: dict[str, int] = {}
        self._previous_document: dict[int, int] = {}
        self._contexts = Contexts()
        self._unread_contexts: list[str] = []
        self._open_span: dict[str, int] = {}
        self._spans = Growable(np.int64, 3)  # document, first sequence number, first one no longer
        self._spans_by_kind: defaultdict[str | None, list[int]] = defaultdict(list)
        self._spans_by_tag: defaultdict[str, list[int]] = defaultdict(list)
        self._tag_count = 0

    @property
    def nbytes(self) -> int:
        entries = max(len(self._spans), len(self.artifact_ids))
        python_bytes = entries * PYTHON_BYTES_PER_SPAN + self._tag_count * PYTHON_BYTES_PER_TAG
        return self._spans.nbytes + python_bytes + len(self.artifact_ids) * BYTES_PER_CONTEXT

    @property
    def closed_spans(self) -> int:
        return len(self._spans) - len(self._open_span)

    @property
    def open_spans(self) -> int:
        return len(self._open_span)

    def record(self, events: Iterable[Event]) -> list[int]:
        """Take events in the order of their sequence numbers, and return the document of each.

        Passages of a revision that the timeline never held get NO_DOCUMENT.
        """
        documents = []
        opened: list[tuple[int, int, int]] = []
        closed_at: dict[int, int] = {}
        first_span = len(self._spans)
        for event in events:
            if event.eligible is None:
                documents.append(self._known_document(event))
                continue
            document = self._document_of(event)
            documents.append(document)
            if (previous := self._open_span.pop(event.artifact_id, None)) is not None:
                closed_at[previous] = event.seq
            if event.eligible:
                span = self._open_span[event.artifact_id] = first_span + len(opened)
                opened.append((document, event.seq, FOREVER))
                self._spans_by_kind[event.kind].append(span)
                for key in event.tag_keys:
                    self._spans_by_tag[key].append(span)
                self._tag_count += len(event.tag_keys)
        self._spans.extend(opened)
        self._spans.values[list(closed_at), 2] = list(closed_at.values())
        return documents

    def _document_of(self, event: Event) -> int:
        document = self._newest_document.get(event.artifact_id)
        if document is None or self.revisions[document] != event.revision:
            if document is not None:
                self._previous_document[len(self.artifact_ids)] = document
            document = self._newest_document[event.artifact_id] = len(self.artifact_ids)
            self.artifact_ids.append(event.artifact_id)
            self.revisions.append(event.revision)
            self._unread_contexts.append(event.context)
        return document

    def _known_document(self, event: Event) -> int:
        document = self._newest_document.get(event.artifact_id, NO_DOCUMENT)
        while document != NO_DOCUMENT and self.revisions[document] != event.revision:
            is_erasure = self.revisions[document] == ERASED
            document = NO_DOCUMENT if is_erasure else self._previous_document.get(document, NO_DOCUMENT)
        return document

    def contexts(self) -> Contexts:
        """Read only when a search needs them, so that other searches' loads stay quick."""
        if self._unread_contexts:
            self._contexts.add(self._unread_contexts)
            self._unread_contexts = []
        return self._contexts

    def head_of(self, artifact_id: str, eligible: NDArray[np.bool_]) -> int | None:
        """The artifact's document among the eligible ones."""
        document = self._newest_document.get(artifact_id)
        while document is not None and not eligible[document]:
            document = self._previous_document.get(document)
        return document

    def eligible(self, seq: int, wanted: Filter) -> NDArray[np.bool_]:
        """For each document, whether it was an eligible head that passed the filter at `seq`."""
        documents, starts, ends = self._spans.values.T
        held = (starts <= seq) & (seq < ends)
        if wanted.kind is not None:
            held &= self._times_listed([self._spans_by_kind.get(wanted.kind, [])]) > 0
        if wanted.tag_keys:
            matches = self._times_listed([self._spans_by_tag.get(key, []) for key in wanted.tag_keys])
            held &= matches >= (len(wanted.tag_keys) if wanted.all_tags else 1)
        eligible = np.zeros(len(self.artifact_ids), np.bool_)
        eligible[documents[held]] = True
        if (of_context := (wanted.thread, wanted.since, wanted.until)) != (None, None, None):
            eligible &= self.contexts().passing(*of_context)
        return eligible

    def _times_listed(self, span_lists: list[list[int]]) -> NDArray[np.int8]:
        counts = np.zeros(len(self._spans), np.int8)
        for spans in span_lists:
            counts[spans] += 1
        return counts
