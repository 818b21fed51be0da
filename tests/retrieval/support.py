import numpy as np

from retrieval.index.hashing import Strings
from retrieval.index.timeline import Events


def events_of(rows, memories=()):
    """Each row is a sequence number, an id, a revision, whether it is eligible, and a context."""
    seqs, ids, revisions, eligible, contexts = zip(*rows, strict=True) if rows else [()] * 5
    numbers = np.array(seqs, np.int64), np.array(revisions, np.int64)
    return Events(numbers[0], Strings.of(ids), numbers[1], np.array(eligible, np.uint8), contexts, memories)
