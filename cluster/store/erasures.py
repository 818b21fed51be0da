"""Erasure entries. Each voids the earlier rows of its artifact or scope, and stays when those are gone."""

from collections.abc import Callable
from itertools import starmap

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cluster.store.entries import of_kind, tuples
from schemas.storage.tables import ERASURE_ENTRY
from schemas.storage.tombstones import pseudonym

SUBJECT = ["scope_id", "family", "artifact_id"]
COLUMNS = [*SUBJECT, "seq"]


def of_scopes(rows: pa.Table, scope_ids: list[str]) -> tuple[pa.Table, NDArray[np.intp]]:
    """These scopes' rows, with ids in place of pseudonyms, and the index of each row's scope in the list."""
    ids = pa.array(scope_ids, pa.string())
    if (indexes := pc.index_in(rows["scope_id"], ids)).null_count:
        pseudonyms = pa.array(list(map(pseudonym, scope_ids)), pa.string())
        indexes = pc.coalesce(indexes, pc.index_in(rows["scope_id"], pseudonyms))
        rows, indexes = rows.filter(indexes.is_valid()), indexes.drop_null()
        rows = rows.set_column(rows.column_names.index("scope_id"), rows.field("scope_id"), ids.take(indexes))
    return rows, indexes.to_numpy()


def erasures_among(rows: pa.Table) -> pa.Table:
    return of_kind(rows, ERASURE_ENTRY)


def last_wipe(rows: pa.Table) -> int:
    """The number at which one scope was last erased as a whole, or 0."""
    if not len(erasures := erasures_among(rows)):
        return 0
    return max((seq for family, seq in tuples(erasures, "family", "seq") if not family), default=0)


def has_nameless_erasure(rows: pa.Table) -> bool:
    """Then some artifact's rows are gone, and a reader that holds earlier ones cannot tell which."""
    return any(family and not id_ for family, id_ in tuples(erasures_among(rows), "family", "artifact_id"))


class Erasures:
    """The erasures among some rows, to sift out the rows that they void."""

    def __init__(self) -> None:
        self.seqs: dict[tuple[str, ...], int] = {}
        """By scope, family and id."""

    def note(self, rows: pa.Table) -> None:
        for *subject, seq in tuples(erasures_among(rows), *COLUMNS):
            if subject[2] or not subject[1]:  # an artifact's that names none has nothing left to void
                self.seqs[tuple(subject)] = max(seq, self.seqs.get(tuple(subject), 0))

    def void(self, rows: pa.Table) -> NDArray[np.bool_]:
        if not self.seqs:
            return np.zeros(len(rows), np.bool_)
        whole = pa.array({scope_id for scope_id, family, _ in self.seqs if not family}, pa.string())
        single = pa.array({artifact_id for _, _, artifact_id in self.seqs if artifact_id}, pa.string())
        suspects = pc.or_(pc.is_in(rows["scope_id"], whole), pc.is_in(rows["artifact_id"], single))
        return marked(rows.select(COLUMNS), suspects, self._voids)

    def without_void(self, rows: pa.Table) -> pa.Table:
        return rows.filter(~self.void(rows)) if self.seqs else rows

    def rule_out(self, rows: pa.Table) -> bool:
        """Whether a file of these rows can never be committed: some are void, or an erasure took their number."""
        taken = {(subject[0], seq): subject[1] for subject, seq in self.seqs.items()}

        def lost_its_number(scope_id: str, family: str, id_: str, seq: int, entry: str) -> bool:
            if (scope_id, seq) not in taken:
                return False
            # The erasure itself, with or without its artifact's id, may be in a merge that has yet to land.
            # An id that one write erased may have been erased again since.
            is_winner = family == taken[scope_id, seq] and (
                not id_ or self.seqs.get((scope_id, family, id_), 0) >= seq
            )
            return not (entry == ERASURE_ENTRY and is_winner)

        return bool(self.void(rows).any()) or any(starmap(lost_its_number, tuples(rows, *COLUMNS, "entry")))

    def _voids(self, scope_id: str, family: str, id_: str, seq: int) -> bool:
        return any(seq < self.seqs.get((scope_id, *subject), 0) for subject in (("", ""), (family, id_)))


def marked(rows: pa.Table, suspects: pa.Array, test: Callable[..., bool]) -> NDArray[np.bool_]:
    """The rows whose values pass the test, which is run on the suspects alone."""
    passed = np.zeros(len(rows), np.bool_)
    passed[np.asarray(suspects, np.bool_)] = list(map(test, *rows.filter(suspects).to_pydict().values()))
    return passed
