"""`scopefuse list`."""

import click

from schemas.json import Json
from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import completing, scope_argument, server_options, store_options, where_option
from scopefuse.cli.output import plural, print_json

DEFAULT_LIMIT = 50
ORDERS = "time", "created", "updated", "position", "id"


@main.command("list")
@scope_argument
@where_option
@click.option(
    "--id", "ids", metavar="ID", multiple=True, help="Only this one, even if forgotten. Repeatable."
)
@click.option(
    "--order",
    metavar="FIELD",
    shell_complete=completing(*ORDERS, *(f"-{order}" for order in ORDERS)),
    help=f"{', '.join(ORDERS)}; with - before it for descending.  [default: -time]",
)
@click.option(
    "--limit", metavar="N", type=click.IntRange(1), help=f"The most to show.  [default: {DEFAULT_LIMIT}]"
)
@click.option("--all", "shows_all", is_flag=True, help="Show every one that matches.")
@store_options()
@server_options
def list_memories(
    cli: Invocation,
    scope: str,
    where: Json | None,
    ids: tuple[str, ...],
    order: str | None,
    limit: int | None,
    shows_all: bool,
    url: str | None,
    token: str | None,
) -> None:
    """Show a scope's memories, the newest first, and count them.

    The table has the start of each text. With --json, the texts are whole.

    \b
      scopefuse list ada
      scopefuse list ada --where '{"thread": "chat-7"}' --order position --all --json
    """
    from schemas.api.memories import MAX_MEMORIES
    from scopefuse.cli.backends import through_the_api
    from scopefuse.cli.backends.remote import RemoteBackend
    from scopefuse.cli.results import print_memories
    from scopefuse.cli.searching import tell_if_missing

    if shows_all and limit:
        raise click.UsageError("Give --limit or --all, not both.")
    wanted = float("inf") if shows_all else limit or DEFAULT_LIMIT

    async def ask(server: RemoteBackend) -> Json:
        items: list[Json] = []
        listing: Json = {"where": where, "ids": ids or None, "order": order}
        while True:
            listing["limit"] = min(wanted - len(items), MAX_MEMORIES)
            page = (await server.post(scope, "memories/list", listing)).body
            items += page["items"]
            listing["cursor"] = page["next_cursor"]
            if listing["cursor"] is None or len(items) >= wanted:
                break
        if not items:
            await tell_if_missing(server, scope)
        return {"items": items, "count": page["count"]}

    answer = through_the_api(cli, url, token, ask)
    if cli.as_json:
        print_json(answer)
        return
    print_memories(answer["items"])
    shown, matches = len(answer["items"]), plural(answer["count"], "memory", "memories")
    click.echo(f"{shown:,} of {matches}; --all shows the rest." if shown < answer["count"] else f"{matches}.")
