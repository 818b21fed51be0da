"""Running the ingest job, straight on the store or through a server, and showing how rows were read."""

import json
from collections.abc import Iterable
from pathlib import Path

from jobs.ingest.load import ingest
from jobs.ingest.rows import ITEM_FIELDS, RowFormat
from jobs.runtime.job import Job
from schemas.json import Json
from schemas.settings.root import Settings
from scopefuse.cli.output import print_table
from scopefuse.cli.running import remote_backend, run_job

CELL_CHARACTERS = 120


def load_files(
    files: Iterable[Path | str],
    settings: Settings,
    row_format: RowFormat,
    *,
    embed: bool = True,
    url: str | None = None,
    token: str | None = None,
) -> Json:
    def work(job: Job) -> Json:
        if url is None:
            return ingest(job, files, row_format, embed)
        with remote_backend(job, url, token) as server:
            return ingest(job, files, row_format, embed, server.batch)

    return run_job("ingest", settings, work)


def print_rows(rows: list[Json]) -> None:
    """Print a line for each field, since a row has more of them than a terminal has room for."""

    def lines(row: Json) -> Iterable[list[str]]:
        names = [row["scope"], row.get("memory_id") or row["artifact_id"]]
        fields = row["content"] | row.get("context", {}) | {name: row.get(name) for name in ITEM_FIELDS}
        fields.pop("schema", None)
        for name, value in fields.items():
            if value not in (None, {}):
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                yield [*names, name, text if len(text) <= CELL_CHARACTERS else text[:CELL_CHARACTERS] + "…"]
                names = ["", ""]

    print_table(["scope", "id", "field", "value"], (line for row in rows for line in lines(row)))
