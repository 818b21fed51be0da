"""Running the ingest job, straight on the store or through a server, and showing how rows were read."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jobs.ingest.load import ingest
from jobs.ingest.rows import RowFormat
from jobs.runtime.job import Job
from schemas.settings.root import Settings
from scopefuse.cli.output import print_table
from scopefuse.cli.running import Summary, run_job

CELL_CHARACTERS = 120


def load_files(
    files: Iterable[Path | str],
    settings: Settings,
    row_format: RowFormat,
    *,
    embed: bool = True,
    url: str | None = None,
    token: str | None = None,
) -> Summary:
    def work(job: Job) -> Summary:
        if url is None:
            return ingest(job, files, row_format, embed)
        from scopefuse.cli.backends.remote import RemoteBackend

        server = RemoteBackend(url, token)
        try:
            return ingest(job, files, row_format, embed, server.batch)
        finally:
            job.driver.wait_for(server.aclose())

    return run_job("ingest", settings, work)


def print_rows(rows: list[dict[str, Any]]) -> None:
    """A line for each field, since a row has more of them than a terminal has room for."""

    def lines(row: dict[str, Any]) -> Iterable[list[str]]:
        content = {name: value for name, value in row["content"].items() if name != "schema"}
        fields = (
            content
            | row.get("context", {})
            | {name: row.get(name) for name in ("tags", "layers", "metadata")}
        )
        names = [row["scope"], row["artifact_id"]]
        for name, value in fields.items():
            if value not in (None, {}):
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                yield [*names, name, text if len(text) <= CELL_CHARACTERS else text[:CELL_CHARACTERS] + "…"]
                names = ["", ""]

    print_table(["scope", "id", "field", "value"], (line for row in rows for line in lines(row)))
