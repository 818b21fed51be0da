"""`scopefuse status`."""

from collections.abc import Iterable
from typing import Any

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import store_options
from scopefuse.cli.output import plural, print_json, print_table, printable

SHOWN_JOBS = SHOWN_SCOPES = 10


@main.command()
@store_options()
def status(cli: Invocation) -> None:
    """Show which analyzers and models are in use, how far jobs and erasures are, and any damage.

    \b
      scopefuse status --data s3://memories/store
    """
    from cluster.store import Store
    from jobs.status import status

    facts = status(Store(cli.settings.data))
    if cli.as_json:
        print_json(facts)
        return
    counts = [plural(facts[f"{noun}s"], noun) for noun in ("scope", "shard", "fragment")]
    if facts["huge_scopes"]:
        counts[0] += f" ({facts['huge_scopes']:,} with tables of their own)"
    click.echo(f"{', '.join(counts)}. Scopes without a model: {facts['scopes_without_model']:,}.")
    if (erasures := facts["erasures"])["pending"]:
        late = " Some are overdue: run `scopefuse compact`." if erasures["overdue"] else ""
        waiting = plural(erasures["pending"], "erasure")
        click.echo(
            f"The bytes of {waiting} are not gone yet; the oldest is {erasures['oldest_seconds']} s old.{late}"
        )
    print_table(["table", "problem"], facts["problems"].items())
    print_table(["analyzer", "version", "state", "scopes"], [row.values() for row in facts["analyzers"]])
    if (outdated := facts["outdated_analyzers"])["scopes"]:
        ids = ", ".join(map(printable, outdated["ids"][:SHOWN_SCOPES])) + ", …" * (
            outdated["scopes"] > SHOWN_SCOPES
        )
        click.echo(f"\nAn older analyzer finds less in {plural(outdated['scopes'], 'scope')}: {ids}.")
        click.echo(f"Run `{outdated['command']}`; they are served meanwhile.")
    print_table(["model", "id", "width", "state", "scopes"], map(_model_cells, facts["models"]))
    print_table(["job", "began (UTC)", "state", "stage", "done"], map(_cells, facts["jobs"][-SHOWN_JOBS:]))


def _model_cells(model: dict[str, Any]) -> Iterable[object]:
    from schemas.storage.records import GIVEN_VECTORS

    return (
        model | ({"name": "(given vectors)", "id": None} if model["id"] == GIVEN_VECTORS else {})
    ).values()


def _cells(job: dict[str, Any]) -> list[object]:
    done = f"{job['done']:,}" + (f"/{job['total']:,}" if job["total"] is not None else "")
    state = job["state"] + (f" ({plural(job['failures'], 'failure')})" if job["failures"] else "")
    return [job["name"], job["started_at"][5:16].replace("T", " "), state, job["stage"], done]
