"""`scopefuse migrate`."""

from pathlib import Path
from typing import Any

import click

from scopefuse.cli.options import common_options, job_settings, scopes_option
from scopefuse.cli.output import counted, tell


@click.command()
@click.option("--from-powercontext", "url", metavar="URL", required=True, help="The server to copy from.")
@click.option("--token", metavar="TOKEN", help="That server's bearer token.")
@scopes_option
@click.option("--no-embed", is_flag=True, help="Make no vectors, and leave them to a backfill.")
@click.option("--including-erased", is_flag=True, help="Also what has been erased here, to undo a mistake.")
@common_options()
def migrate(
    url: str,
    token: str | None,
    scope_ids: tuple[str, ...],
    no_embed: bool,
    including_erased: bool,
    config: Path | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Copy a PowerContext server's scopes, with their ids, history, tags and states.

    That server is only read. Run it again to copy what has changed there since. What has been
    erased or changed here stays so.

    \b
      scopefuse migrate --from-powercontext http://127.0.0.1:8000
    """
    from jobs.migrate import migrate
    from jobs.runtime.job import Job
    from scopefuse.cli.backends.remote import RemoteBackend
    from scopefuse.cli.running import Summary, conclude, run_job
    from scopefuse.integrations.powercontext import PowerContext

    def work(job: Job) -> Summary:
        server = RemoteBackend(url, token, url_flag="--from-powercontext")
        try:
            return migrate(job, PowerContext(server), scope_ids, not no_embed, including_erased)
        finally:
            job.driver.wait_for(server.aclose())

    done = run_job("migrate", job_settings(config, **flags), work)
    for family, count in done["left_out"].items():
        tell(
            f"note: left out {counted(count, 'artifact')} of the family {family}, which scopefuse does not have"
        )
    copied = f"{counted(done['artifacts'], 'artifact')} in {counted(done['scopes'], 'scope')}"
    clauses = (
        ("left out {}", "erased_scopes", "erased scope"),
        ("left out {}", "erased_artifacts", "erased artifact"),
        ("kept this side's tags or state of {}", "changes_kept", "artifact"),
    )
    brought = f"Brought {copied} up to date with {counted(done['revisions_added'], 'revision')}"
    told = [words.format(counted(done[tally], noun)) for words, tally, noun in clauses if done[tally]]
    conclude(done, as_json, ", ".join([brought, *told]))
