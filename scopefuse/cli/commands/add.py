"""`scopefuse add`."""

import re
import sys
from typing import TYPE_CHECKING, Any

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import common_options, json_option, scope_argument, server_options
from scopefuse.cli.output import print_json, printable

if TYPE_CHECKING:
    from cluster.engine import Engine
    from schemas.settings.root import Settings

SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
MOST_INPUT_BYTES = 2**22  # far past a memory's limit, which the API words


def _seconds(_context: object, _option: object, given: str | None) -> float | None:
    if given is None:
        return None
    if not (duration := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([smhd]?)", given)):
        raise click.BadParameter("must be a duration such as 45s, 10m, 12h or 30d.")
    return float(duration[1]) * SECONDS[duration[2]]


def _text(_context: object, _option: object, given: str) -> str:
    if given != "-":
        return given
    if len(piped := sys.stdin.buffer.read(MOST_INPUT_BYTES + 1)) > MOST_INPUT_BYTES:
        raise click.BadParameter("standard input is too long; a memory holds 256 KiB.")
    try:
        return piped.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise click.BadParameter(f"standard input is not UTF-8, at byte {error.start}.") from None


@main.command()
@scope_argument
@click.argument("text", callback=_text)
@click.option(
    "--id", metavar="ID", help="Any text. A known one changes that memory.  [default: a random one]"
)
@click.option("--kind", metavar="KIND", help="A label, which is searched as text.  [default: note]")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="Repeatable.")
@json_option("--metadata", {"project": "apollo"}, "Your own fields, for --where")
@click.option("--thread", metavar="NAME", help="The conversation that it is part of.")
@click.option("--position", metavar="N", type=int, help="Its place in the thread.")
@click.option("--author", metavar="NAME", help="Who said it.")
@click.option("--time", metavar="TIME", help="When it was said or happened, in ISO 8601.")
@click.option("--expires", metavar="TIME", help="When it is to vanish.")
@click.option(
    "--ttl", metavar="DURATION", callback=_seconds, help="In place of --expires, such as 12h or 30d."
)
@json_option("--vector", [0.6, 0.8], "Your own embedding of the text")
@common_options()
@server_options
def add(cli: Invocation, scope: str, text: str, url: str | None, token: str | None, **facts: Any) -> None:
    """Store one memory, and print its id.

    A TEXT of - is read from standard input. For many memories, use ingest.

    \b
      scopefuse add ada "Ada wants an aisle seat." --tag travel --ttl 30d
      scopefuse add team - --id https://wiki.example/policy < policy.txt
    """
    from schemas.api.memories import NewMemory
    from schemas.fields import refusing_invalid
    from scopefuse.cli.backends import through_the_api
    from scopefuse.client.operations import adding

    facts["tags"] = list(facts["tags"]) or None
    with refusing_invalid():  # before a store is made or a model loaded
        NewMemory.model_validate({"text": text, **facts})

    async def open_engine(settings: "Settings") -> "Engine":
        from scopefuse.cli.backends.local import engine_for_adding

        return await engine_for_adding(settings, embeds=facts["vector"] is None)

    id_ = through_the_api(cli, url, token, lambda api: api.run(adding.add(scope, text, **facts)), open_engine)
    if cli.as_json:
        print_json({"ids": [id_]})
    else:
        click.echo(printable(id_))
