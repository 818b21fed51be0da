"""`scopefuse delete`."""

import click

from schemas.json import Json
from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import scope_argument, server_options, store_options, where_option
from scopefuse.cli.output import plural, print_json, print_stderr


@main.command()
@scope_argument
@click.argument("ids", nargs=-1)
@where_option
@store_options()
@server_options
def delete(
    cli: Invocation, scope: str, ids: tuple[str, ...], where: Json | None, url: str | None, token: str | None
) -> None:
    """Erase memories with their history, by id or by filter, and say how many.

    There is no way back, so try a filter with list first.

    \b
      scopefuse delete ada seat-1 seat-2
      scopefuse delete ada --where '{"thread": "chat-7"}'
    """
    from scopefuse.cli.backends import through_the_api
    from scopefuse.cli.backends.remote import RemoteBackend
    from scopefuse.cli.searching import tell_if_missing

    if bool(ids) == (where is not None):
        raise click.UsageError("Give either ids or --where.")

    async def ask(server: RemoteBackend) -> int:
        reply = await server.post(scope, "memories/delete", {"ids": ids or None, "where": where})
        count = int(reply.body["count"])
        if reply.is_of_a_repeat:
            print_stderr("note: an answer was lost, so more may have been deleted than are counted")
        elif count < len(set(ids)):
            print_stderr(f"note: the scope has no memory for {len(set(ids)) - count:,} of the ids")
        if not count:
            await tell_if_missing(server, scope)
        return count

    count = through_the_api(cli, url, token, ask)
    if count and url is None:
        print_stderr("note: the bytes go when a server runs on this store, or with `scopefuse compact`")
    if cli.as_json:
        print_json({"count": count})
    else:
        click.echo(f"Deleted {plural(count, 'memory', 'memories')}.")
