"""Both passes of a load."""

import functools
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import orjson

from cluster.models.embedders import can_use_a_gpu
from cluster.store import Store
from cluster.tables.analyzers import load_default_dictionary
from jobs.ingest.checking import check_files
from jobs.ingest.readers.files import files_in
from jobs.ingest.readers.reading import Reading
from jobs.ingest.rows import NO_TEXT, RowFormat
from jobs.ingest.sending import Send, send_rows
from jobs.ingest.spool import Spool
from jobs.ingest.writing import write_rows
from jobs.runtime.job import Job
from jobs.runtime.worker import Worker
from schemas.errors import invalid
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
    spool, summary = _checked(job, paths, row_format, bool(send), scale_out)
    if spool.rows and send:
        send_rows(job, spool, send, embed)
    elif spool.rows:
        Store(settings.data, create_with_shards=settings.shards)
        if models:
            job.driver.listed_embedders()  # any download happens here, where its progress can be seen
            scale_out(spool.rows > FEW_ROWS_TO_EMBED)
        write_rows(job, spool, family.name, bool(models))
    return summary


def check_only(job: Job, paths: Iterable[Path | str], row_format: RowFormat) -> dict[str, Any]:
    """The first pass alone, which needs no store."""
    scale_out = functools.partial(job.scale_out, prepare=functools.partial(_prepare, False))
    spool, summary = _checked(job, paths, row_format, False, scale_out)
    shown = [{"scope": scope, **orjson.loads(item)} for scope, item in spool.first(ROWS_SHOWN)]
    return summary | {"first_rows": shown}


def _checked(
    job: Job,
    paths: Iterable[Path | str],
    row_format: RowFormat,
    for_sending: bool,
    scale_out: Callable[[bool], None],
) -> tuple[Spool, dict[str, Any]]:
    reading = Reading(row_format, job.display.remark)
    with ExitStack() as open_zips:
        files = files_in(map(str, paths), reading, open_zips)
        spool, other_keys = check_files(job, files, reading, for_sending, scale_out)
    if not spool.rows and (count := reading.skipped[NO_TEXT]):
        raise invalid(["text"], f"is empty in every row or message, of which there are {count:,}")
    for name, count in (+reading.skipped).items():
        job.display.remark(f"note: skipped {name}: {count:,}")
    if len(reading.owners) > 1:
        job.display.remark(
            f"warning: --scope puts the memories of {len(reading.owners):,} users into one scope, where "
            "metadata.user_id tells them apart; without --scope, each user gets a scope"
        )
    return spool, {
        "rows": spool.rows,
        "scopes": len(spool.scope_sizes()),
        "skipped": reading.skipped.total(),
        "keys_kept_as_metadata": other_keys,
    }


def _prepare(embeds: bool, worker: Worker) -> None:
    load_default_dictionary(worker.settings)
    if embeds:
        worker.listed_embedders()
