"""`scopefuse keys`."""

from typing import TYPE_CHECKING

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import store_options
from scopefuse.cli.output import print_json, print_stderr, printable

if TYPE_CHECKING:
    from cluster.tables.keys import Keyring
    from schemas.api.keys import KeyDescription

FLAG_OF_FIELD = {"scopes": "--scope", "expires": "--expires"}
LIST_LINE = "{:<20}  {:<5}  {:<7}  {:<20}  {:<20}  {}"


@main.group()
def keys() -> None:
    """Manage the keys that `serve --auth` asks for."""


@keys.command()
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="A scope that it opens. May repeat.")
@click.option("--all-scopes", is_flag=True, help="Open every scope, future ones too.")
@click.option("--admin", is_flag=True, help="Allow everything, managing scopes and keys included.")
@click.option("--write", is_flag=True, help="Allow writing as well as searching and reading.")
@click.option("--expires", metavar="WHEN", help="45s, 10m, 12h, 30d, or an ISO 8601 time.  [default: never]")
@store_options()
def create(
    cli: Invocation, scopes: tuple[str, ...], all_scopes: bool, admin: bool, write: bool, expires: str | None
) -> None:
    """Create a key and print its token, which is shown only this once.

    \b
      TOKEN=$(scopefuse keys create --scope team --write --expires 30d)
    """
    from schemas.api.keys import CreateKey
    from schemas.fields import refusing_invalid

    if bool(scopes) + all_scopes + admin != 1:
        raise click.UsageError("Give exactly one of --scope, --all-scopes and --admin.")
    fields = {"all_scopes": all_scopes, "admin": admin, "write": write, "scopes": list(scopes) or None}
    given = {name: value for name, value in (fields | {"expires": expires}).items() if value is not None}
    with refusing_invalid(lambda path: [FLAG_OF_FIELD[path[0]]]):
        request = CreateKey.model_validate(given)

    new = _keyring(cli, create_store=True).create(request)
    if cli.as_json:
        print_json(new.model_dump())
    else:
        print_stderr(f"Created the {request.role} key {new.id}. Its token cannot be shown again:")
        click.echo(new.token)


@keys.command("list")
@store_options()
def list_(cli: Invocation) -> None:
    """Show every key, oldest first.

    \b
      scopefuse keys list --json
    """
    listed = [key.description() for key in _keyring(cli).listed()]
    if cli.as_json:
        print_json({"keys": [key.model_dump() for key in listed]})
    elif listed:
        click.echo(LIST_LINE.format("id", "role", "state", "created", "expires", "scopes"))
        click.echo("\n".join(map(_line, listed)))
    else:
        click.echo("No keys.")


@keys.command()
@click.argument("key_id", metavar="ID")
@store_options()
def revoke(cli: Invocation, key_id: str) -> None:
    """Revoke a key for good. Running servers refuse it within a second.

    \b
      scopefuse keys revoke key_0123456789abcdef
    """
    revoked = _keyring(cli).revoke(key_id)
    if cli.as_json:
        print_json(revoked.model_dump())
    else:
        click.echo(f"Revoked {revoked.id}.")


def _keyring(cli: Invocation, create_store: bool = False) -> "Keyring":
    from cluster.store import Store
    from cluster.tables.keys import Keyring

    return Keyring(Store(cli.settings.data, create_with_shards=cli.settings.shards if create_store else None))


def _line(key: "KeyDescription") -> str:
    created, expires = (
        _to_the_second(time) if time else "never" for time in (key.created_at, key.expires_at)
    )
    # Quoted, so that a scope named "all" cannot pass for all of them.
    scopes = "all" if key.scopes is None else printable(", ".join(map(repr, key.scopes)))
    return LIST_LINE.format(key.id, key.role, key.state, created, expires, scopes)


def _to_the_second(utc_time: str) -> str:
    return utc_time.removesuffix("Z").partition(".")[0] + "Z"
