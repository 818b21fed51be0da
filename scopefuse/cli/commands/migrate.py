"""`scopefuse migrate`."""

import click

from schemas.json import Json
from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import common_options, scopes_option
from scopefuse.cli.output import plural, print_stderr, with_clauses


@main.command()
@click.option("--from-powercontext", "url", metavar="URL", required=True, help="The server to copy from.")
@click.option("--token", metavar="TOKEN", help="That server's bearer token.")
@scopes_option
@click.option("--no-embed", is_flag=True, help="Make no vectors, and leave them to a backfill.")
@click.option("--including-erased", is_flag=True, help="Also what has been erased here, to undo a mistake.")
@common_options()
def migrate(
    cli: Invocation,
    url: str,
    token: str | None,
    scope_ids: tuple[str, ...],
    no_embed: bool,
    including_erased: bool,
) -> None:
    """Copy a PowerContext server's scopes, with their ids, history, tags and states.

    That server is only read. Run it again to copy what has changed there since. What has been
    erased or changed here stays so.

    \b
      scopefuse migrate --from-powercontext http://127.0.0.1:8000
    """
    from jobs.migrate import migrate
    from jobs.runtime.job import Job
    from scopefuse.cli.powercontext import PowerContext
    from scopefuse.cli.running import remote_backend

    def work(job: Job) -> Json:
        with remote_backend(job, url, token, "--from-powercontext") as server:
            return migrate(job, PowerContext(server), scope_ids, not no_embed, including_erased)

    done = cli.run_job(work)
    for family, count in done["left_out"].items():
        print_stderr(
            f"note: left out {plural(count, 'artifact')} of the family {family}, which scopefuse does not have"
        )
    copied = f"{plural(done['artifacts'], 'artifact')} in {plural(done['scopes'], 'scope')}"
    sentence = with_clauses(
        f"Brought {copied} up to date with {plural(done['revisions_added'], 'revision')}",
        ("left out {}", done["erased_scopes"], "erased scope"),
        ("left out {}", done["erased_artifacts"], "erased artifact"),
        ("kept this side's tags or state of {}", done["changes_kept"], "artifact"),
    )
    cli.print_summary(done, sentence)
