"""`scopefuse retokenize`."""

from pathlib import Path
from typing import Any

import click

from scopefuse.cli.options import job_options, job_settings, scopes_option, store_options
from scopefuse.cli.output import counted


@click.command()
@click.option(
    "--analyzer", metavar="NAME", help="standard, plain or one under `analyzers`.  [default: the setting]"
)
@scopes_option
@store_options()
@job_options()
def retokenize(scope_ids: tuple[str, ...], config: Path | None, as_json: bool, **flags: Any) -> None:
    """Move scopes to another analyzer, while they are served.

    Each scope switches in one step. If the job is stopped, run it again: it goes on from where it was.

    \b
      scopefuse retokenize --analyzer plain --scope team
    """
    from jobs.retokenize import retokenize
    from scopefuse.cli.running import conclude, run_job

    done = run_job("retokenize", job_settings(config, **flags), lambda job: retokenize(job, scope_ids))
    records, scopes = counted(done["records"], "record"), counted(done["scopes"], "scope")
    conclude(done, as_json, f"Tokenized {records} and switched {scopes} to {done['analyzer']}")
