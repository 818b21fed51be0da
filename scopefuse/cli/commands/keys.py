"""`scopefuse keys`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import store_options
from scopefuse.cli.output import print_json, print_stderr, printable

if TYPE_CHECKING:
    from cluster.tables.keys import Keyring
    from schemas.api.keys import KeyDescription

FLAG_OF_FIELD = {
    "name": "--name",
    "scopes": "--scope",
    "scope_prefix": "--scope-prefix",
    "expires": "--expires",
}
LIST_LINE = "{:<20}  {:<5}  {:<7}  {:<20}  {:<20}  {}  {}"


@main.group()
def keys() -> None:
    """Manage the keys that `serve --auth` asks for."""


@keys.command()
@click.option("--name", metavar="TEXT", help="A label for people, shown in listings.")
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="A scope that it opens. May repeat.")
@click.option(
    "--scope-prefix",
    "scope_prefixes",
    metavar="TEXT",
    multiple=True,  # so that a second one is refused, instead of replacing the first unnoticed
    help="Open every scope whose id starts with this text, future ones too.",
)
@click.option("--all-scopes", is_flag=True, help="Open every scope, future ones too.")
@click.option("--admin", is_flag=True, help="Allow everything, managing scopes and keys included.")
@click.option("--write", is_flag=True, help="Allow writing as well as searching and reading.")
@click.option("--expires", metavar="WHEN", help="45s, 10m, 12h, 30d, or an ISO 8601 time.  [default: never]")
@store_options()
def create(
    cli: Invocation,
    name: str | None,
    scopes: tuple[str, ...],
    scope_prefixes: tuple[str, ...],
    all_scopes: bool,
    admin: bool,
    write: bool,
    expires: str | None,
) -> None:
    """Create a key and print its token, which is shown only this once.

    \b
      TOKEN=$(scopefuse keys create --scope team --write --expires 30d)
      scopefuse keys create --name "Org 7" --scope-prefix org-7:
    """
    from schemas.api.keys import CreateKey
    from schemas.fields import refusing_invalid

    if bool(scopes or scope_prefixes) + all_scopes + admin != 1:
        raise click.UsageError(
            "Give --scope, --scope-prefix or both; or else exactly one of --all-scopes and --admin."
        )
    if len(scope_prefixes) > 1:
        raise click.UsageError("Give --scope-prefix only once: a key has one prefix.")
    fields = {"all_scopes": all_scopes, "admin": admin, "write": write, "scopes": list(scopes) or None}
    texts = {"name": name, "scope_prefix": next(iter(scope_prefixes), None), "expires": expires}
    given = {field: value for field, value in (fields | texts).items() if value is not None}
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
        click.echo("\n".join(_lines(listed)))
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


def _lines(listed: list["KeyDescription"]) -> Iterator[str]:
    from rich.cells import cell_len, set_cell_size

    # Quoted, so that a name cannot pass for the scopes after it.
    names = ["-" if key.name is None else printable(repr(key.name)) for key in listed]
    width = max(map(cell_len, ["name", *names]))
    yield LIST_LINE.format("id", "role", "state", "created", "expires", "name".ljust(width), "scopes")
    for key, name in zip(listed, names, strict=True):
        times = (_to_the_second(time) if time else "never" for time in (key.created_at, key.expires_at))
        yield LIST_LINE.format(key.id, key.role, key.state, *times, set_cell_size(name, width), _reach(key))


def _reach(key: "KeyDescription") -> str:
    if key.scopes is None:
        return "all"
    prefixes = [] if key.scope_prefix is None else [f"prefix {key.scope_prefix!r}"]
    # Quoted, so that a scope named "all" cannot pass for all of them.
    return printable(", ".join([*prefixes, *map(repr, key.scopes)]))


def _to_the_second(utc_time: str) -> str:
    return utc_time.removesuffix("Z").partition(".")[0] + "Z"
