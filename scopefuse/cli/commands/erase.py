"""`scopefuse erase`."""

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import scopes_option, store_options
from scopefuse.cli.output import plural


@main.command()
@scopes_option
@click.option("--yes", is_flag=True, help="Confirm it. There is no way back.")
@store_options()
def erase(cli: Invocation, scope_ids: tuple[str, ...], yes: bool) -> None:
    """Erase scopes, and return when their bytes are gone.

    That covers history, tokens, vectors, old versions, the query log and keys' mentions of them. It does not
    cover exports, replay reports, backups or a versioned bucket's old objects.

    \b
      scopefuse erase --scope team --yes
    """
    from jobs.erase import erase

    if not (scope_ids and yes):
        raise click.UsageError("Name the scope with --scope, and confirm with --yes.")
    done = cli.run_job(lambda job: erase(job, scope_ids))
    cli.print_summary(done, f"Erased {plural(done['scopes'], 'scope')}")
