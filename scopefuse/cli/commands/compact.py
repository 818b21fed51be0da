"""`scopefuse compact`."""

from pathlib import Path
from typing import Any

import click

from scopefuse.cli.options import job_options, job_settings, scopes_option, store_options
from scopefuse.cli.output import counted


@click.command()
@click.option(
    "--drop-previous", is_flag=True, help="Also remove the vectors and tokens that scopes switched away from."
)
@click.option(
    "--drop-prepared", is_flag=True, help="Also remove the vectors of models that were not switched to."
)
@scopes_option
@store_options()
@job_options()
def compact(
    drop_previous: bool,
    drop_prepared: bool,
    scope_ids: tuple[str, ...],
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Merge fragments, refresh indexes and remove old versions, while the store is served.

    No answer changes, and artifacts keep their history. With --scope, only the shards of those scopes.

    \b
      scopefuse compact --drop-previous
    """
    from jobs.compact import compact
    from scopefuse.cli.running import conclude, run_job

    drops = ["previous"] * drop_previous + ["preparing", "prepared"] * drop_prepared
    done = run_job("compact", job_settings(config, **flags), lambda job: compact(job, drops, scope_ids))
    sentence = f"Merged {counted(done['fragments_merged'], 'fragment')}"
    if drops:
        sentence += f", dropped vectors or tokens in {counted(done['scopes_with_drops'], 'scope')}"
    removed = f"{counted(done['versions_removed'], 'old version')} ({done['bytes_removed'] / 1e6:,.1f} MB)"
    conclude(done, as_json, f"{sentence} and removed {removed}")
