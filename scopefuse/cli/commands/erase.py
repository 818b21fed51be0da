"""`scopefuse erase`."""

from pathlib import Path

import click

from scopefuse.cli.options import job_settings, scopes_option, store_options
from scopefuse.cli.output import counted


@click.command()
@scopes_option
@click.option("--yes", is_flag=True, help="Confirm it. There is no way back.")
@store_options()
def erase(
    scope_ids: tuple[str, ...], yes: bool, data: str | None, config: Path | None, as_json: bool
) -> None:
    """Erase scopes, and return when their bytes are gone.

    That covers history, tokens, vectors, old versions, the query log and keys' mentions of them. It does not
    cover exports, replay reports, backups or a versioned bucket's old objects.

    \b
      scopefuse erase --scope team --yes
    """
    from jobs.erase import erase
    from scopefuse.cli.running import conclude, run_job

    if not (scope_ids and yes):
        raise click.UsageError(
            "Name the scope with --scope, and confirm with --yes.", click.get_current_context()
        )
    done = run_job("erase", job_settings(config, data=data), lambda job: erase(job, scope_ids))
    conclude(done, as_json, f"Erased {counted(done['scopes'], 'scope')}")
