"""`scopefuse search`."""

from typing import TYPE_CHECKING, Any

import click

from schemas.json import Json
from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import (
    also_option,
    common_options,
    completing,
    family_option,
    json_option,
    scope_argument,
    server_options,
    where_option,
)
from scopefuse.cli.output import print_json

if TYPE_CHECKING:
    from cluster.engine import Engine
    from schemas.settings.root import Settings

OF_MEMORIES_ALONE = "where", "also", "around", "max_chars", "fill", "vector"


@main.command()
@scope_argument
@click.argument("query")
@family_option
@where_option
@also_option
@click.option(
    "--mode",
    metavar="MODE",
    shell_complete=completing("auto", "text", "vector", "hybrid"),
    help="text, vector or hybrid.  [default: auto, which is hybrid while the scope's model answers]",
)
@click.option("--limit", metavar="N", type=int, help="The most results to show.  [default: 10]")
@click.option("--min-score", metavar="SCORE", type=float, help="The lowest score to show, from 0 to 1.")
@click.option("--fill", is_flag=True, default=None, help="Fill the limit with the nearest, relevant or not.")
@click.option("--around", metavar="N", type=int, help="Show so many neighbours each way in a hit's thread.")
@click.option("--max-chars", metavar="N", type=int, help="A budget for all the text in the answer.")
@json_option("--vector", [0.6, 0.8], "The query's, in a scope of given vectors")
@click.option("--now", metavar="TIME", help="The clock and zone that dates in the query are read by.")
@click.option("--profile", metavar="NAME", help="The ranking profile.  [default: the scope's]")
@click.option("--explain", is_flag=True, default=None, help="Show how each score came about.")
@click.option("--why", metavar="ID", help="Say at which stage this record was lost.")
@common_options()
@server_options
def search(
    cli: Invocation, scope: str, family: str, url: str | None, token: str | None, **options: Any
) -> None:
    """Search a scope.

    Prints a table, or with --json the HTTP API's response, scores included.

    \b
      scopefuse search team "when can we deploy?"
      scopefuse search ada "flights" --also team --where '{"tags": "travel"}' --around 1
      scopefuse search team "what did Ada say last week?" --why note-17
    """
    from schemas.families import ATOMIC, searchable_family
    from scopefuse.cli.backends import through_the_api
    from scopefuse.cli.backends.remote import RemoteBackend
    from scopefuse.cli.explaining import print_explanation, print_why
    from scopefuse.cli.results import print_results, tell_if_degraded
    from scopefuse.cli.searching import search_artifacts, search_memories, tell_if_missing

    searched, scopes = searchable_family(family), [scope, *options["also"]]
    options["also"] = options["also"] or None
    for name in OF_MEMORIES_ALONE:
        if searched is not ATOMIC and options[name] is not None:
            raise click.UsageError(f"--{name.replace('_', '-')} is only for the family {ATOMIC.name}.")

    async def open_engine(settings: "Settings") -> "Engine":
        from scopefuse.cli.backends.local import engine_for_searching

        return await engine_for_searching(settings, scopes, searched, options["mode"])

    async def ask(server: RemoteBackend) -> Json:
        if searched is not ATOMIC:
            return await search_artifacts(server, scope, searched, options)
        answer = await search_memories(server, scope, options)
        for scope_id in sorted({*scopes} - {hit["scope"] for hit in answer["results"]}):
            await tell_if_missing(server, scope_id)
        return answer

    answer = through_the_api(cli, url, token, ask, open_engine)
    tell_if_degraded(answer)
    if cli.as_json:
        print_json(answer)
        return
    print_results(answer["results"], with_scopes=len(scopes) > 1)
    if "explain" in answer:  # an empty scope has none
        if options["explain"]:
            print_explanation(answer)
        if options["why"] is not None:
            print_why(answer["explain"]["why"])
