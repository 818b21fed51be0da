"""A log's rows as the events of a timeline."""

import numpy as np
import pyarrow as pa

from cluster.store.entries import bodies, equal_to
from retrieval.analysis.latin import is_mostly_latin
from retrieval.index.hashing import Strings
from retrieval.index.timeline import ELIGIBLE, ERASED, ONLY_PASSAGES, Events
from retrieval.kernels import Bools, Bytes, Longs, kernel
from retrieval.passages.projection import passages_of
from schemas.storage.records import ACTIVE, Artifact


def events_in(rows: pa.RecordBatch, in_hindsight: bool, with_memories: bool) -> Events:
    seqs, revisions, states = rows["seq"].to_numpy(), rows["revision"], rows["state"]
    is_eligible = equal_to(states, ACTIVE)
    if revisions.null_count:  # erasures
        is_eligible &= np.asarray(revisions.is_valid())
    kinds = is_eligible.astype(np.uint8)
    if states.null_count:
        kinds[np.asarray(states.is_null()) & np.asarray(revisions.is_valid())] = ONLY_PASSAGES
        seqs = np.where(kinds == ONLY_PASSAGES, 0, seqs) if in_hindsight else seqs
    return Events(
        seqs,
        Strings.in_column(rows["artifact_id"]),
        (revisions.fill_null(ERASED) if revisions.null_count else revisions).to_numpy(),
        kinds,
        rows["context"].to_numpy(zero_copy_only=False).tolist(),
        list(map(Artifact.decode, bodies(rows.select(["body"]).filter(is_eligible))))
        if with_memories
        else [],
    )


def in_other_scripts(rows: pa.RecordBatch, events: Events) -> list[int]:
    """The positions of the eligible records that are not mostly in Latin letters."""
    suspects = (
        _may_hold_other_scripts(*Strings.in_column(rows["body"])) & (events.kinds == ELIGIBLE)
    ).nonzero()[0]
    records = map(Artifact.decode, bodies(rows.select(["body"]).take(suspects))) if len(suspects) else ()
    texts = (" ".join(passage.to_embed for passage in passages_of(record)) for record in records)
    return [
        position for position, text in zip(suspects.tolist(), texts, strict=True) if not is_mostly_latin(text)
    ]


@kernel
def _may_hold_other_scripts(data: Bytes, starts: Longs, ends: Longs) -> Bools:
    """Whether each stretch of UTF-8 has more than Latin letters, punctuation and emoji."""
    suspects = np.empty(len(starts), np.bool_)
    for row, start in enumerate(starts):
        text, bits, suspects[row] = data[start : ends[row]], np.uint8(0), False
        for byte in text:
            bits |= byte
        for at in range(len(text) - 1 if bits >= 0x80 else 0):
            opening = np.int64(text[at]) << 8 | np.int64(text[at + 1])
            if opening >= 0xC200 and not (0xC300 <= opening < 0xCA00 or opening in (0xE280, 0xF09F)):
                suspects[row] = True
                break
    return suspects
