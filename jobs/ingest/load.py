"""Both passes of a load."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cluster.analyzers import load_dictionary
from cluster.embedders import can_use_a_gpu
from cluster.store import Store
from jobs.ingest.checking import Reading, check_files
from jobs.ingest.files import files_in
from jobs.ingest.sending import Send, send_rows
from jobs.ingest.spool import Spool
from jobs.ingest.writing import write_rows
from jobs.job import Job
from jobs.scratch import scratch_database
from jobs.toolbox import Toolbox
from retrieval.analysis import Definition
from schemas.families import Family

FEW_ROWS_TO_EMBED = 10_000


def ingest(
    job: Job,
    paths: Iterable[Path | str],
    family: Family,
    scope_id: str | None,
    embed: bool,
    send: Send | None = None,
) -> dict[str, Any]:
    """Straight to the store, or with `send` through a server."""
    settings = job.settings
    embed = embed and family.has_vectors
    models = settings.embedding_models() if embed and not send else {}
    scale_out = functools.partial(
        job.scale_out,
        prepare=functools.partial(_prepare, bool(models)),
        wants_gpus=any(map(can_use_a_gpu, models.values())),
    )
    files = files_in(map(str, paths), job.display.remark)
    with scratch_database() as database:
        spool = Spool(database)
        other_keys = check_files(job, files, Reading(family.name, scope_id, bool(send)), spool, scale_out)
        rows, scopes = spool.counts()
        if rows and send:
            job.begin("Writing rows", rows)
            job.tools.wait_for(send_rows(spool, send, embed, job.advance))
        elif rows:
            Store(settings.data, create_with_shards=settings.shards)
            if models:
                job.tools.listed_embedders()  # any download happens here, where its progress can be seen
                scale_out(rows > FEW_ROWS_TO_EMBED)
            job.begin("Writing rows", rows)
            job.report_to_store()
            write_rows(job, spool, family.name, bool(models), rows)
    return {"rows": rows, "scopes": scopes, "keys_kept_as_metadata": other_keys}


def _prepare(embeds: bool, tools: Toolbox) -> None:
    settings = tools.settings
    load_dictionary(Definition.of(settings.analyzers[settings.analyzer]).define())
    if embeds:
        tools.listed_embedders()
