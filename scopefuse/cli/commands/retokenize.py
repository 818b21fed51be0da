"""`scopefuse retokenize`."""

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import job_options, scopes_option, store_options
from scopefuse.cli.output import plural


@main.command()
@click.option(
    "--analyzer", metavar="NAME", help="standard, plain or one under `analyzers`.  [default: the setting]"
)
@click.option(
    "--upgrade", is_flag=True, help="Only move each scope to the current version of the analyzer it has."
)
@scopes_option
@store_options()
@job_options
def retokenize(cli: Invocation, scope_ids: tuple[str, ...], upgrade: bool) -> None:
    """Move scopes to another analyzer, while they are served.

    Each scope switches in one step. If the job is stopped, run it again: it goes on from where it was.

    \b
      scopefuse retokenize --upgrade
      scopefuse retokenize --analyzer plain --scope team
    """
    from jobs import retokenize

    if upgrade and cli.flags.get("analyzer"):
        raise click.UsageError("--upgrade keeps each scope's analyzer, so it takes no --analyzer.")
    done = cli.run_job(lambda job: (retokenize.upgrade if upgrade else retokenize.retokenize)(job, scope_ids))
    records, scopes = plural(done["records"], "record"), plural(done["scopes"], "scope")
    cli.print_summary(
        done, f"Tokenized {records} and switched {scopes} to {done.get('analyzer', 'the current version')}"
    )
