"""`scopefuse search`."""

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import common_options, completing, family_option, server_options
from scopefuse.cli.output import print_json


@main.command()
@click.argument("scope")
@click.argument("query")
@family_option
@click.option(
    "--mode",
    metavar="MODE",
    shell_complete=completing("text", "vector", "hybrid"),
    help="text, vector or hybrid.  [default: hybrid if there are vectors]",
)
@click.option("--limit", metavar="N", type=int, help="The most results to show.  [default: 10]")
@click.option("--profile", metavar="NAME", help="The ranking profile.  [default: the scope's]")
@click.option("--explain", is_flag=True, default=None, help="Show how each score came about.")
@click.option("--why", metavar="ID", help="Say at which stage this record was lost.")
@common_options()
@server_options
def search(
    cli: Invocation, scope: str, family: str, url: str | None, token: str | None, **fields: object
) -> None:
    """Search one scope.

    Prints a table, or with --json the HTTP API's response, scores included.

    \b
      scopefuse search team "when can we deploy?"
      scopefuse search team "what did Ada say last week?" --profile contextual --why note-17
    """
    import asyncio

    from schemas.families import searchable_family
    from scopefuse.cli.backends import open_backend
    from scopefuse.cli.backends.base import Found, check_scope_id
    from scopefuse.cli.explaining import print_explanation, print_why
    from scopefuse.cli.searching import print_results, search_request, tell_if_degraded

    cli.check_destination(url)
    check_scope_id(scope)
    searched_family = searchable_family(family)
    request = search_request(**fields)

    async def run() -> Found:
        async with open_backend(cli.settings, url, token) as backend:
            return await backend.search(scope, searched_family, request)

    found = asyncio.run(run())
    tell_if_degraded(found)
    if cli.as_json:
        print_json(found.response)
        return
    print_results(found.response["results"])
    if request.explain:
        print_explanation(found.response)
    if request.why is not None:
        print_why(found.response["explain"]["why"])
