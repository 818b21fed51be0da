"""`scopefuse status`."""

from pathlib import Path
from typing import Any

import click

from scopefuse.options import store_options
from scopefuse.output import counted, print_json, print_table

SHOWN_JOBS = 10


@click.command()
@store_options()
def status(data: str | None, config: Path | None, as_json: bool) -> None:
    """Show which analyzers and models are in use, and how far jobs are."""
    from cluster.store import Store
    from jobs.status import status
    from schemas.settings import load_settings

    facts = status(Store(load_settings(config, data=data).data))
    if as_json:
        print_json(facts)
        return
    counts = [counted(facts[f"{noun}s"], noun) for noun in ("scope", "shard", "fragment")]
    click.echo(f"{', '.join(counts)}. Scopes without a model: {facts['scopes_without_model']:,}.")
    print_table(["analyzer", "version", "state", "scopes"], [row.values() for row in facts["analyzers"]])
    print_table(["model", "id", "width", "state", "scopes"], [row.values() for row in facts["models"]])
    print_table(
        ["job", "began (UTC)", "state", "stage", "done"],
        map(_cells, facts["jobs"][-SHOWN_JOBS:]),
    )


def _cells(job: dict[str, Any]) -> list[object]:
    done = f"{job['done']:,}" + (f"/{job['total']:,}" if job["total"] is not None else "")
    state = job["state"] + (f" ({counted(job['failures'], 'failure')})" if job["failures"] else "")
    return [job["name"], job["started_at"][5:16].replace("T", " "), state, job["stage"], done]
