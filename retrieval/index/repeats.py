"""Keeping one text that was stored many times from taking all of a channel's depth."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retrieval.context.contexts import Contexts
from retrieval.index.scoring import ByPassage

MOST_REPEATS = 1000  # that a channel returns beyond its depth

Passages = NDArray[np.intp]


def are_crowded(fingerprints: NDArray[Any], depth: int) -> bool:
    """Whether repeats take half of the depth, given the fingerprints of a channel's candidates."""
    return len(fingerprints) == depth and 2 * len(set(fingerprints.tolist())) <= depth


def with_room_for_repeats(
    best: Callable[[int], Passages],
    depth: int,
    fingerprints: ByPassage,
    documents: NDArray[Any],
    contexts: Contexts,
) -> Passages:
    """`best` gives the best passage of so many documents. Passages with one fingerprint and author count once."""
    count, groups = depth, defaultdict[object, list[int]](list)
    while len(groups) < depth and (not groups or sum(map(len, groups.values())) == count):
        passages, groups = best(count := 8 * count), defaultdict(list)
        keys = zip(
            fingerprints.take(passages).tolist(),
            contexts.authors.values[documents[passages]].tolist(),
            strict=True,
        )
        for passage, key in zip(passages.tolist(), keys, strict=True):
            groups[key].append(passage)
    kept, room = [], MOST_REPEATS
    for first, *others in list(groups.values())[:depth]:
        # The newest stands for them all, so it always comes along.
        newest = np.array(others, np.intp)[np.lexsort((others, contexts.times.values[documents[others]]))][
            ::-1
        ]
        kept += [first, *newest[: 1 + room].tolist()]
        room = max(0, room - len(others))
    return np.array(kept, np.intp)
