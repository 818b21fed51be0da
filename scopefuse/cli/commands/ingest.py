"""`scopefuse ingest`."""

import io
import re
from datetime import UTC, datetime

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import common_options, family_option, job_options, scope_option, server_options
from scopefuse.cli.output import plural, print_stderr


def _columns(_context: object, _option: object, given: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    pairs = [(field.strip().lower(), column) for field, _, column in (text.partition("=") for text in given)]
    if not all(column.strip() for _, column in pairs) or len(dict(pairs)) < len(pairs):
        raise click.BadParameter("must look like text=body, and name each field once.")
    return tuple(pairs)


def _check_date_format(_context: object, _option: object, given: str | None) -> str | None:
    if given is None or given in ("epoch", "spreadsheet"):
        return given
    try:
        if datetime.strptime(datetime(2025, 3, 4, tzinfo=UTC).strftime(given), given).year != 2025:
            raise ValueError("it has no year")
    except (ValueError, re.error) as error:
        raise click.BadParameter(f"must be epoch, spreadsheet, or like %d/%m/%Y ({error}).") from None
    return given


def _check_encoding(_context: object, _option: object, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is no encoding; try cp1252, gb18030 or utf-16.") from None
    return name


@main.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(readable=False, allow_dash=True))
@scope_option("The scope of all rows, whatever they say.")
@family_option
@click.option(
    "--column",
    "columns",
    metavar="FIELD=NAME",
    multiple=True,
    callback=_columns,
    help="Take a field from this column. Repeatable.",
)
@click.option(
    "--date-format",
    metavar="FORMAT",
    callback=_check_date_format,
    help="Of times, such as %d/%m/%Y; or epoch, or spreadsheet.",
)
@click.option(
    "--encoding",
    metavar="NAME",
    default="utf-8",
    show_default=True,
    callback=_check_encoding,
    help="Of text files.",
)
@click.option(
    "--dry-run", is_flag=True, help="Check every row, show how the first were read, and write nothing."
)
@click.option(
    "--no-embed", is_flag=True, help="Make no vectors: rows are searchable as text until a backfill."
)
@common_options()
@job_options
@server_options
def ingest(
    cli: Invocation,
    files: tuple[str, ...],
    scope: str | None,
    family: str,
    columns: tuple[tuple[str, str], ...],
    date_format: str | None,
    encoding: str,
    dry_run: bool,
    no_embed: bool,
    url: str | None,
    token: str | None,
) -> None:
    """Load chat exports, notes, or rows of CSV, JSON or Parquet.

    It reads the exports of ChatGPT, Claude, Slack and mem0, lists of chat messages, Markdown and text.
    FILES may be zips, folders, gzipped, s3://BUCKET/PATH, or - for standard input.

    A row has text and scope, and may have id, title, kind, tags, thread, position, time, author and
    metadata. Other columns are kept in metadata. Nothing is written unless every row is good, and loading
    a file again changes nothing. With --family, the fields of that family's content stand in place of text,
    title and kind.

    \b
      scopefuse ingest chatgpt-export.zip --scope ada
      scopefuse ingest memories.jsonl
      scopefuse ingest notes.csv --scope team --column text=body --dry-run
    """
    from jobs.ingest.load import check_only
    from jobs.ingest.rows import RowFormat
    from schemas.errors import invalid
    from schemas.families import searchable_family
    from scopefuse.cli.loading import load_files, print_rows

    cli.check_destination(url)
    row_format = RowFormat(searchable_family(family).name, scope, columns, date_format, encoding)
    for unknown in dict(columns).keys() - row_format.fields:
        raise invalid(["--column"], f"{unknown!r} is no field; there are: {', '.join(row_format.fields)}")
    if dry_run:
        loaded = cli.run_job(lambda job: check_only(job, files, row_format))
        if not cli.as_json:
            print_rows(loaded["first_rows"])
    else:
        loaded = load_files(files, cli.settings, row_format, embed=not no_embed, url=url, token=token)
    if keys := loaded["keys_kept_as_metadata"]:
        print_stderr(f"note: kept in metadata, which is not searched: {', '.join(map(repr, keys))}")
    rows, scopes = plural(loaded["rows"], "row"), plural(loaded["scopes"], "scope")
    template = "Wrote nothing, and checked {} for {}" if dry_run else "Loaded {} into {}"
    skipped = f", and skipped {loaded['skipped']:,}" if loaded["skipped"] else ""
    cli.print_summary(loaded, template.format(rows, scopes) + skipped)
