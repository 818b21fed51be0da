"""`scopefuse compact`."""

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import job_options, scopes_option, store_options
from scopefuse.cli.output import plural


@main.command()
@click.option(
    "--drop-previous", is_flag=True, help="Also remove the vectors and tokens that scopes switched away from."
)
@click.option(
    "--drop-prepared", is_flag=True, help="Also remove the vectors of models that were not switched to."
)
@scopes_option
@store_options()
@job_options
def compact(cli: Invocation, drop_previous: bool, drop_prepared: bool, scope_ids: tuple[str, ...]) -> None:
    """Merge fragments, refresh indexes and remove old versions, while the store is served.

    No answer changes, and artifacts keep their history. With --scope, only the shards of those scopes.

    \b
      scopefuse compact --drop-previous
    """
    from jobs.compact import compact

    drops = ["previous"] * drop_previous + ["preparing", "prepared"] * drop_prepared
    done = cli.run_job(lambda job: compact(job, drops, scope_ids))
    sentence = f"Merged {plural(done['fragments_merged'], 'fragment')}"
    if drops:
        sentence += f", dropped vectors or tokens in {plural(done['scopes_with_drops'], 'scope')}"
    removed = f"{plural(done['versions_removed'], 'old version')} ({done['bytes_removed'] / 1e6:,.1f} MB)"
    cli.print_summary(done, f"{sentence} and removed {removed}")
