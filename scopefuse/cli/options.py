"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from scopefuse.cli.output import tell

if TYPE_CHECKING:
    from schemas.settings.root import Settings

Command = TypeVar("Command", bound=Callable[..., Any])

DEFAULT_STORE = "./scopefuse-data"


def completing(*values: str) -> Callable[[object, object, str], list[str]]:
    """Not `click.Choice`: the API's own refusals name the cause better."""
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
        from scopefuse.cli.backends.base import check_scope_id  # only now, for the sake of --help

        check_scope_id(scope_id)
    return tuple(dict.fromkeys(scope_ids))


def scope_option(purpose: str, required: bool = False) -> Callable[[Command], Command]:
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


def all_of(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def store_options(default_store: str = DEFAULT_STORE) -> Callable[[Command], Command]:
    """They have no defaults of their own, which would override the settings."""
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
    )


def common_options(default_store: str = DEFAULT_STORE) -> Callable[[Command], Command]:
    """For the commands that may load a model."""
    return all_of(
        click.option(
            "--embedding",
            metavar="NAME",
            help="minilm, multilingual, a model's hub name or folder, or none for text alone.  [default: minilm]",
        ),
        store_options(default_store),
    )


def other_model_option(purpose: str) -> Callable[[Command], Command]:
    """Unlike the `--embedding` of `common_options`, it leaves the settings' default model as it is."""

    def a_model(_context: object, _option: object, name: str | None) -> str | None:
        if name is not None and name.strip().lower() in ("", "none"):
            raise click.BadParameter("must name a model.")
        return name

    return click.option("--embedding", "model", metavar="NAME", callback=a_model, help=purpose)


def job_options() -> Callable[[Command], Command]:
    return all_of(
        click.option("--address", metavar="HOST:PORT", help="Use this Ray cluster instead of starting one."),
        click.option(
            "--cpus",
            metavar="N",
            type=click.IntRange(1),
            help="The most workers.  [default: 3/4 of the CPUs]",
        ),
    )


def job_settings(config: Path | None, cpus: int | None = None, **flags: object) -> "Settings":
    from schemas.settings.root import load_settings

    return load_settings(config, jobs={"cpus": cpus} if cpus else None, **flags)


def server_options() -> Callable[[Command], Command]:
    return all_of(
        click.option("--url", metavar="URL", help="Go through this server instead of straight to the store."),
        click.option(
            "--token",
            metavar="TOKEN",
            envvar="SCOPEFUSE_TOKEN",
            show_envvar=True,
            help="Sent to --url as a bearer token.",
        ),
    )


def check_destination(url: str | None, **store_flags: object) -> None:
    context = click.get_current_context()
    if url is None and context.get_parameter_source("token") is ParameterSource.COMMANDLINE:
        raise click.UsageError("--token needs --url.", context)
    for name, value in store_flags.items():
        if url is not None and value is not None:
            tell(f"note: --{name} has no effect with --url; the server's own setting holds")
