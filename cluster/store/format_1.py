"""Reading the memories of format 1, whose later revisions do not say when the first was written."""

import dataclasses

import pyarrow as pa
import pyarrow.compute as pc

from cluster.store.entries import bodies, of_kind, tuples
from cluster.store.erasures import Erasures
from cluster.store.scope_log import ScopeLog
from schemas.families import ATOMIC
from schemas.storage.records import Artifact
from schemas.storage.tables import ARTIFACT_ENTRY

SUBJECT = "scope_id", "artifact_id"


def with_memory_facts(log: ScopeLog, rows: pa.Table) -> pa.Table:
    """The rows, with such bodies completed from the history. It blocks only if there are any."""
    if (pc.max(rows["revision"]).as_py() or 1) == 1:
        return rows
    is_later = pc.and_(pc.greater(rows["revision"], 1), pc.equal(rows["family"], ATOMIC.name))
    # Only a body of format 2 can end with an object.
    lacks_facts = pc.and_(is_later, pc.invert(pc.ends_with(rows["body"], "}}"))).fill_null(False)
    if not len(lacking := rows.filter(lacks_facts)):
        return rows
    first_writes = _first_writes(log, lacking["artifact_id"].unique().to_pylist())
    completed = [
        dataclasses.replace(memory, memory=memory.memory_facts(first_writes.get(subject))).encode()
        for subject, memory in zip(
            tuples(lacking, *SUBJECT), map(Artifact.decode, bodies(lacking)), strict=True
        )
    ]
    body = pc.replace_with_mask(
        rows["body"].combine_chunks(), lacks_facts.combine_chunks(), pa.array(completed, pa.large_string())
    )
    return rows.set_column(rows.column_names.index("body"), "body", body)


def _first_writes(log: ScopeLog, ids: list[str]) -> dict[tuple[str, ...], str]:
    keys = log.rows_of(ATOMIC.name, ids)
    (erasures := Erasures()).note(keys)
    keys = of_kind(erasures.without_void(keys), ARTIFACT_ENTRY)
    firsts = {subject: row for row, subject in reversed(list(enumerate(tuples(keys, *SUBJECT))))}
    found = bodies(log.fill(keys.take(pa.array(firsts.values(), pa.int64())), ["body"]))
    return {
        subject: Artifact.decode(body).created_at for subject, body in zip(firsts, found, strict=True) if body
    }
