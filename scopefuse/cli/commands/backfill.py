"""`scopefuse backfill`."""

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import job_options, other_model_option, scopes_option, store_options
from scopefuse.cli.output import plural


@main.command()
@other_model_option("Move scopes to this model.  [default: each keeps its own]")
@click.option("--no-switch", is_flag=True, help="Only prepare the vectors, for `replay --embedding`.")
@scopes_option
@store_options()
@job_options
def backfill(cli: Invocation, model: str | None, no_switch: bool, scope_ids: tuple[str, ...]) -> None:
    """Make missing vectors, or move scopes to another model, while they are served.

    Each scope switches in one step, and keeps its previous vectors until `compact --drop-previous`. If the job
    is stopped, run it again: it goes on from where it was.

    \b
      scopefuse backfill
      scopefuse backfill --embedding multilingual --config settings.yaml
    """
    from jobs.backfill import backfill

    done = cli.run_job(lambda job: backfill(job, model, not no_switch, scope_ids))
    sentence = f"Embedded {plural(done['records'], 'record')}"
    if model:
        sentence += f" and {'prepared' if no_switch else 'switched'} {plural(done['scopes'], 'scope')}"
    elif done["cut"]:
        sentence += f" and cut {plural(done['cut'], 'long text')}"
    cli.print_summary(done, sentence)
