"""`scopefuse ingest`."""

from pathlib import Path

import click

from scopefuse.options import (
    check_destination,
    common_options,
    family_option,
    job_options,
    job_settings,
    server_options,
)
from scopefuse.output import counted, tell


@click.command()
@click.argument("files", nargs=-1, required=True)
@click.option("--scope", metavar="SCOPE", help="The scope of all rows, whatever they say.")
@family_option
@click.option(
    "--no-embed", is_flag=True, help="Make no vectors: rows are searchable as text until a backfill."
)
@common_options()
@job_options()
@server_options()
def ingest(
    files: tuple[str, ...],
    scope: str | None,
    family: str,
    no_embed: bool,
    config: Path | None,
    as_json: bool,
    url: str | None,
    token: str | None,
    address: str | None,
    cpus: int | None,
    **flags: str | None,
) -> None:
    """Load memories from JSON Lines and Parquet files, or folders of them, here or at s3://BUCKET/PATH.

    A row has id (or _id), scope and text, and may have title, kind, tags, thread, position, time, author
    and metadata. Other keys are kept in metadata. Nothing is written unless every row is good, and loading
    a file again changes nothing. With --family, the fields of that family's content stand in place of text,
    title and kind.

    \b
      {"id": "m1", "scope": "team", "text": "Deploys freeze on Fridays."}
      scopefuse ingest memories.jsonl
    """
    from schemas.families import searchable_family
    from scopefuse.backends.base import check_scope_id
    from scopefuse.loading import load_files
    from scopefuse.running import conclude

    check_destination(url, token, **flags)
    if scope is not None:
        check_scope_id(scope)
    settings = job_settings(config, cpus, address=address, **flags)
    loaded = load_files(
        files, settings, searchable_family(family), scope_id=scope, embed=not no_embed, url=url, token=token
    )
    if keys := loaded["keys_kept_as_metadata"]:
        tell(f"note: kept in metadata, which is not searched: {', '.join(map(repr, keys))}")
    conclude(
        loaded, as_json, f"Loaded {counted(loaded['rows'], 'row')} into {counted(loaded['scopes'], 'scope')}"
    )
