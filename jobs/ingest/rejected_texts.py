"""Loading the rows around a text that the model will not take. Its own row goes in without vectors."""

import orjson
import pyarrow as pa

from cluster.models.failures import is_bad_text
from cluster.writes.memory_facts import later_by
from jobs.ingest.drafting import DraftedRows, ScopeBatch, draft_rows
from jobs.runtime.job import Failure
from jobs.runtime.worker import Worker
from schemas.api.artifacts import CheckedItem
from schemas.errors import ScopefuseError


def rejection(scope_id: str, item: CheckedItem, reason: str) -> Failure:
    names = {"scope": scope_id, "id": item.get("memory_id") or item["artifact_id"]}
    return Failure(f"{reason}; it is stored without vectors", names)


def draft_around_rejections(
    parts: list[ScopeBatch], default_analyzer: str, embed: bool, worker: Worker
) -> tuple[DraftedRows, list[Failure]]:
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
        times = parts[0].now, later_by(len(shares[0]) / 1e6, parts[0].now)
        halves = [
            [parts[0]._replace(encoded_items=orjson.dumps(share), now=now)]
            for share, now in zip(shares, times, strict=True)
        ]
    else:
        refusal = rejection(parts[0].scope_id, items[0], reason)
        return draft_rows(parts, default_analyzer, False, worker), [refusal]
    (first, refused), (second, more) = (
        draft_around_rejections(half, default_analyzer, embed, worker) for half in halves
    )
    # A scope in both halves has got its model in one of them at least, if it has got vectors.
    records = first.records | second.records | {id_: r for id_, r in first.records.items() if r.width}
    rows = pa.concat_tables([first.rows, second.rows])
    return DraftedRows(rows, records, first.for_the_engine | second.for_the_engine), refused + more
