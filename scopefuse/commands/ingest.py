"""`scopefuse ingest`."""

import time
from pathlib import Path

import click

from scopefuse.options import check_destination, common_options, family_option, server_options
from scopefuse.output import counted, print_json, tell


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--scope", metavar="SCOPE", help="The scope of all rows, whatever they say.")
@family_option
@click.option("--no-embed", is_flag=True, help="Make no vectors: the rows are searchable as text only.")
@common_options()
@server_options()
def ingest(
    files: tuple[Path, ...],
    scope: str | None,
    family: str,
    no_embed: bool,
    config: Path | None,
    as_json: bool,
    url: str | None,
    token: str | None,
    **flags: str | None,
) -> None:
    """Load memories from JSON Lines files.

    A row has id (or _id), scope and text, and may have title, kind, tags, thread, position, time, author
    and metadata. Other keys are kept in metadata. Nothing is written unless every row is good, and loading
    a file again changes nothing. With --family, the fields of that family's content stand in place of text,
    title and kind.

    \b
      {"id": "m1", "scope": "team", "text": "Deploys freeze on Fridays."}
      scopefuse ingest memories.jsonl
    """
    from schemas.families import searchable_family
    from schemas.settings import load_settings
    from scopefuse.backends.base import check_scope_id
    from scopefuse.loading import load_files

    started = time.monotonic()
    check_destination(url, token, **flags)
    if scope is not None:
        check_scope_id(scope)
    settings = load_settings(config, **flags)
    loaded = load_files(
        files, settings, searchable_family(family), scope_id=scope, embed=not no_embed, url=url, token=token
    )
    seconds = time.monotonic() - started

    if keys := loaded.keys_kept_as_metadata:
        tell(f"note: kept in metadata, which is not searched: {', '.join(map(repr, keys))}")
    if as_json:
        print_json(loaded._asdict() | {"seconds": round(seconds, 2)})
    else:
        rows, scopes = counted(loaded.rows, "row"), counted(loaded.scopes, "scope")
        click.echo(f"Loaded {rows} into {scopes} in {seconds:.1f} s.")
