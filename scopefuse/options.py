"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from scopefuse.output import tell

Command = TypeVar("Command", bound=Callable[..., Any])

DEFAULT_STORE = "./scopefuse-data"

family_option = click.option(
    "--family", metavar="NAME", default="atomic-memory", show_default=True, help="The family of artifacts."
)


def _all_of(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def store_options(default_store: str = DEFAULT_STORE) -> Callable[[Command], Command]:
    """They have no defaults of their own, which would override the settings."""
    return _all_of(
        click.option("--data", metavar="FOLDER", help=f"The store.  [default: {default_store}]"),
        click.option(
            "--config",
            metavar="FILE",
            type=click.Path(path_type=Path),
            help="Settings in YAML. SCOPEFUSE_* variables override them, and flags override both.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print one JSON value."),
    )


def common_options(default_store: str = DEFAULT_STORE) -> Callable[[Command], Command]:
    """For the commands that may load a model."""
    return _all_of(
        click.option(
            "--embedding",
            metavar="NAME",
            help="minilm, multilingual, a model's hub name or folder, or none for text alone.  [default: minilm]",
        ),
        store_options(default_store),
    )


def server_options() -> Callable[[Command], Command]:
    return _all_of(
        click.option("--url", metavar="URL", help="Go through this server instead of straight to the store."),
        click.option("--token", metavar="TOKEN", help="Sent to --url as a bearer token."),
    )


def check_destination(url: str | None, token: str | None, **store_flags: object) -> None:
    if url is None and token is not None:
        raise click.UsageError("--token needs --url.", click.get_current_context())
    for name, value in store_flags.items():
        if url is not None and value is not None:
            tell(f"note: --{name} has no effect with --url; the server's own setting holds")
