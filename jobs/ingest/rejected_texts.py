"""Loading the rows around a text that the model will not take. Its own row goes in without vectors."""

from typing import NamedTuple

import orjson
import pyarrow as pa

from cluster.models.failures import is_bad_text
from jobs.ingest.drafting import DraftedRows, ScopeBatch, draft_rows
from jobs.runtime.job import Job
from jobs.runtime.worker import Worker
from schemas.errors import ScopefuseError


class RejectedText(NamedTuple):
    scope_id: str
    artifact_id: str
    reason: str

    def report(self, job: Job) -> None:
        job.fail(f"{self.reason}; it is stored without vectors", scope=self.scope_id, id=self.artifact_id)


def draft_around_rejections(
    parts: list[ScopeBatch], default_analyzer: str, embed: bool, worker: Worker
) -> tuple[DraftedRows, list[RejectedText]]:
    try:
        return draft_rows(parts, default_analyzer, embed, worker), []
    except ScopefuseError as error:
        if not is_bad_text(error):
            raise
        reason = str(error)
    if len(parts) > 1:
        halves = [parts[: len(parts) // 2], parts[len(parts) // 2 :]]
    elif len(items := parts[0].items()) > 1:
        shares = items[: len(items) // 2], items[len(items) // 2 :]
        halves = [[parts[0]._replace(encoded_items=orjson.dumps(share).decode())] for share in shares]
    else:
        refusal = RejectedText(
            parts[0].scope_id, items[0].get("memory_id") or items[0]["artifact_id"], reason
        )
        return draft_rows(parts, default_analyzer, False, worker), [refusal]
    (first, refused), (second, more) = (
        draft_around_rejections(half, default_analyzer, embed, worker) for half in halves
    )
    # A scope in both halves has got its model in one of them at least, if it has got vectors.
    records = first.records | second.records | {id_: r for id_, r in first.records.items() if r.width}
    rows = pa.concat_tables([first.rows, second.rows])
    return DraftedRows(rows, records, first.for_the_engine | second.for_the_engine), refused + more
