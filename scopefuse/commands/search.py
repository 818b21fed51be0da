"""`scopefuse search`."""

from pathlib import Path

import click

from scopefuse.options import check_destination, common_options, family_option, server_options
from scopefuse.output import print_json


@click.command()
@click.argument("scope")
@click.argument("query")
@family_option
@click.option(
    "--mode", metavar="MODE", help="text, vector or hybrid.  [default: hybrid if there are vectors]"
)
@click.option("--limit", metavar="N", type=int, help="The most results to show.  [default: 10]")
@common_options()
@server_options()
def search(
    scope: str,
    query: str,
    family: str,
    mode: str | None,
    limit: int | None,
    config: Path | None,
    as_json: bool,
    url: str | None,
    token: str | None,
    **flags: str | None,
) -> None:
    """Search one scope.

    Prints a table, or with --json the HTTP API's response, scores included.

    \b
      scopefuse search team "when can we deploy?"
    """
    import asyncio

    from schemas.families import searchable_family
    from schemas.settings import load_settings
    from scopefuse.backends import open_backend
    from scopefuse.backends.base import Found, check_scope_id
    from scopefuse.searching import print_results, search_in_best_mode, search_request, tell_what_was_missing

    check_destination(url, token, **flags)
    check_scope_id(scope)
    searched_family = searchable_family(family)
    request = search_request(query=query, mode=mode, limit=limit)

    async def run() -> Found:
        async with open_backend(load_settings(config, **flags), url, token) as backend:
            return await search_in_best_mode(backend, scope, searched_family, request)

    found = asyncio.run(run())
    tell_what_was_missing(found)
    if as_json:
        print_json(found.response)
    else:
        print_results(found.response["results"])
