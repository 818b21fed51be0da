"""Running the ingest job, straight on the store or through a server."""

from collections.abc import Iterable
from pathlib import Path

from jobs.ingest.load import ingest
from jobs.job import Job
from schemas.families import ATOMIC, Family
from schemas.settings import Settings
from scopefuse.running import Summary, run_job


def load_files(
    files: Iterable[Path | str],
    settings: Settings,
    family: Family = ATOMIC,
    *,
    scope_id: str | None = None,
    embed: bool = True,
    url: str | None = None,
    token: str | None = None,
) -> Summary:
    def work(job: Job) -> Summary:
        if url is None:
            return ingest(job, files, family, scope_id, embed)
        from scopefuse.backends.remote import RemoteBackend

        server = RemoteBackend(url, token)
        try:
            return ingest(job, files, family, scope_id, embed, server.batch)
        finally:
            job.tools.wait_for(server.aclose())

    return run_job("ingest", settings, work)
