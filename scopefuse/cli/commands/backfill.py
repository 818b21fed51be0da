"""`scopefuse backfill`."""

from pathlib import Path
from typing import Any

import click

from scopefuse.cli.options import job_options, job_settings, other_model_option, scopes_option, store_options
from scopefuse.cli.output import counted


@click.command()
@other_model_option("Move scopes to this model.  [default: each keeps its own]")
@click.option("--no-switch", is_flag=True, help="Only prepare the vectors, for `replay --embedding`.")
@scopes_option
@store_options()
@job_options()
def backfill(
    model: str | None,
    no_switch: bool,
    scope_ids: tuple[str, ...],
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Make missing vectors, or move scopes to another model, while they are served.

    Each scope switches in one step, and keeps its previous vectors until `compact --drop-previous`. If the job
    is stopped, run it again: it goes on from where it was.

    \b
      scopefuse backfill
      scopefuse backfill --embedding multilingual --config settings.yaml
    """
    from jobs.backfill import backfill
    from scopefuse.cli.running import conclude, run_job

    settings = job_settings(config, **flags)
    done = run_job("backfill", settings, lambda job: backfill(job, model, not no_switch, scope_ids))
    sentence = f"Embedded {counted(done['records'], 'record')}"
    if model:
        sentence += f" and {'prepared' if no_switch else 'switched'} {counted(done['scopes'], 'scope')}"
    conclude(done, as_json, sentence)
