"""Both passes of a load."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from cluster.models.embedders import can_use_a_gpu
from cluster.store import Store
from cluster.tables.analyzers import load_default_dictionary
from jobs.ingest.checking import check_files
from jobs.ingest.files import files_in
from jobs.ingest.rows import RowFormat
from jobs.ingest.sending import Send, send_rows
from jobs.ingest.writing import write_rows
from jobs.runtime.job import Job
from jobs.runtime.worker import Worker
from schemas.families import FAMILIES

FEW_ROWS_TO_EMBED = 10_000
ROWS_SHOWN = 20


def ingest(
    job: Job, paths: Iterable[Path | str], row_format: RowFormat, embed: bool = True, send: Send | None = None
) -> dict[str, Any]:
    """Straight to the store, or with `send` through a server."""
    settings, family = job.settings, FAMILIES[row_format.family]
    embed = embed and family.has_vectors
    models = settings.embedding_models() if embed and not send else {}
    scale_out = functools.partial(
        job.scale_out,
        prepare=functools.partial(_prepare, bool(models)),
        wants_gpus=any(map(can_use_a_gpu, models.values())),
    )
    files = files_in(map(str, paths), job.display.remark)
    spool, other_keys = check_files(job, files, row_format, bool(send), scale_out)
    rows, scopes = spool.rows, len(spool.scope_sizes())
    if rows and send:
        send_rows(job, spool, send, embed)
    elif rows:
        Store(settings.data, create_with_shards=settings.shards)
        if models:
            job.driver.listed_embedders()  # any download happens here, where its progress can be seen
            scale_out(rows > FEW_ROWS_TO_EMBED)
        write_rows(job, spool, family.name, bool(models))
    return {"rows": rows, "scopes": scopes, "keys_kept_as_metadata": other_keys}


def check_only(job: Job, paths: Iterable[Path | str], row_format: RowFormat) -> dict[str, Any]:
    """The first pass alone, which needs no store."""
    files = files_in(map(str, paths), job.display.remark)
    scale_out = functools.partial(job.scale_out, prepare=functools.partial(_prepare, False))
    spool, other_keys = check_files(job, files, row_format, False, scale_out)
    rows, scopes = spool.rows, len(spool.scope_sizes())
    shown = [{"scope": scope, **orjson.loads(item)} for scope, item in spool.first(ROWS_SHOWN)]
    return {"rows": rows, "scopes": scopes, "keys_kept_as_metadata": other_keys, "first_rows": shown}


def _prepare(embeds: bool, worker: Worker) -> None:
    load_default_dictionary(worker.settings)
    if embeds:
        worker.listed_embedders()
