"""The options that several commands share."""

import json
from collections import Counter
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
        from pydantic import TypeAdapter  # late, to keep --help quick

        from schemas.fields import ScopeId, refusing_invalid

        with refusing_invalid(lambda _: ["scope"]):
            TypeAdapter(ScopeId).validate_python(scope_id)
    return tuple(dict.fromkeys(scope_ids))


def _valid_scope_id(context: object, option: object, scope_id: str | None) -> str | None:
    return scope_id if scope_id is None else _valid_scope_ids(context, option, (scope_id,))[0]


def scope_option(purpose: str, required: bool = False) -> Decorator:
    return click.option("--scope", metavar="SCOPE", required=required, callback=_valid_scope_id, help=purpose)


scope_argument = click.argument("scope", callback=_valid_scope_id)
also_option = click.option(
    "--also",
    metavar="SCOPE",
    multiple=True,
    callback=_valid_scope_ids,
    help="Search this scope too. Repeatable.",
)


scopes_option = click.option(
    "--scope",
    "scope_ids",
    metavar="SCOPE",
    multiple=True,
    callback=_valid_scope_ids,
    help="Only this scope. Repeatable.",
)


def json_option(flag: str, example: object, purpose: str) -> Decorator:
    """Its value must be JSON of the example's type."""
    shown = f"such as '{json.dumps(example)}'"

    def no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """Keeping only the last would widen a filter."""
        for key, times in Counter(key for key, _ in pairs).most_common(1):
            if times > 1:
                raise ValueError(f"the key {key!r} is there twice")
        return dict(pairs)

    def parsed(_context: object, _option: object, given: tuple[str, ...]) -> object:
        if len(given) > 1:
            raise click.BadParameter("can be given only once.")
        try:
            values = [json.loads(text, object_pairs_hook=no_repeats) for text in given]
        except (ValueError, RecursionError) as error:
            raise click.BadParameter(f"must be JSON, {shown} ({error}).") from None
        if values and not isinstance(values[0], type(example)):
            raise click.BadParameter(
                f"must be a JSON {'list' if isinstance(example, list) else 'object'}, {shown}."
            )
        return values[0] if values else None

    return click.option(flag, metavar="JSON", multiple=True, callback=parsed, help=f"{purpose}, {shown}.")


where_option = json_option("--where", {"author": "Ada"}, "Only the memories that pass this filter")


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
