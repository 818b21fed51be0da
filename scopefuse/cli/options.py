"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from scopefuse.cli.invocation import pass_invocation

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

DEFAULT_STORE = "./scopefuse-data"


def completing(*values: str) -> Callable[[object, object, str], list[str]]:
    """Shell completion for an option. Not `click.Choice`, since the API's errors name the cause better."""
    return lambda _context, _option, typed: [value for value in values if value.startswith(typed)]


family_option = click.option(
    "--family",
    metavar="NAME",
    default="atomic-memory",
    show_default=True,
    help="The family of artifacts.",
    shell_complete=completing("atomic-memory", "topic-memory", "experience", "skill"),
)


def _valid_scope_ids(_context: object, _option: object, scope_ids: tuple[str, ...]) -> tuple[str, ...]:
    for scope_id in scope_ids:
        from scopefuse.cli.backends.base import check_scope_id  # late, to keep --help quick

        check_scope_id(scope_id)
    return tuple(dict.fromkeys(scope_ids))


def scope_option(purpose: str, required: bool = False) -> Decorator:
    def valid(context: object, option: object, scope_id: str | None) -> str | None:
        return scope_id if scope_id is None else _valid_scope_ids(context, option, (scope_id,))[0]

    return click.option("--scope", metavar="SCOPE", required=required, callback=valid, help=purpose)


scopes_option = click.option(
    "--scope",
    "scope_ids",
    metavar="SCOPE",
    multiple=True,
    callback=_valid_scope_ids,
    help="Only this scope. Repeatable.",
)


def all_of(*options: Decorator) -> Decorator:
    """Combine decorators, in the order in which they would be written."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def store_options(default_store: str = DEFAULT_STORE) -> Decorator:
    """Every command has these, and with them gets an `Invocation`. A default here would override the settings."""
    return all_of(
        click.option(
            "--data",
            metavar="URI",
            type=click.Path(readable=False),
            help=f"The store: a folder, or s3://BUCKET/PREFIX.  [default: {default_store}]",
        ),
        click.option(
            "--config",
            metavar="FILE",
            type=click.Path(path_type=Path),
            help="Settings in YAML. SCOPEFUSE_* variables override them, and flags override both.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON value."),
        pass_invocation,
    )


def common_options(default_store: str = DEFAULT_STORE) -> Decorator:
    """`store_options` and `--embedding`, for the commands that may load a model."""
    return all_of(
        click.option(
            "--embedding",
            metavar="NAME",
            help="minilm, multilingual, a model's hub name or folder, or none for text alone.  [default: minilm]",
        ),
        store_options(default_store),
    )


def other_model_option(purpose: str) -> Decorator:
    """An `--embedding` that names a second model, and leaves the settings' default one as it is."""

    def a_model(_context: object, _option: object, name: str | None) -> str | None:
        if name is not None and name.strip().lower() in ("", "none"):
            raise click.BadParameter("must name a model.")
        return name

    return click.option("--embedding", "model", metavar="NAME", callback=a_model, help=purpose)


job_options: Decorator = all_of(
    click.option("--address", metavar="HOST:PORT", help="Use this Ray cluster instead of starting one."),
    click.option(
        "--cpus", metavar="N", type=click.IntRange(1), help="The most workers.  [default: 3/4 of the CPUs]"
    ),
)


server_options: Decorator = all_of(
    click.option("--url", metavar="URL", help="Go through this server instead of straight to the store."),
    click.option(
        "--token",
        metavar="TOKEN",
        envvar="SCOPEFUSE_TOKEN",
        show_envvar=True,
        help="Sent to --url as a bearer token.",
    ),
)
