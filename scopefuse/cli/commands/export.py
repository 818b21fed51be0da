"""`scopefuse export` and `scopefuse restore`."""

from pathlib import Path

import click

from scopefuse.cli.commands import main
from scopefuse.cli.invocation import Invocation
from scopefuse.cli.options import scopes_option, store_options
from scopefuse.cli.output import plural, with_clauses


@main.command()
@scopes_option
@click.option("--all", "everything", is_flag=True, help="Every scope, and the access keys.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new file.")
@store_options()
def export(cli: Invocation, scope_ids: tuple[str, ...], everything: bool, out: Path) -> None:
    """Write scopes to a JSON Lines file, with their history, settings, tokens and vectors.

    With --all, a table that cannot be read is named, the rest is written, and the exit status is 1.

    \b
      scopefuse export --all --out backup.jsonl
    """
    from jobs.archive.export import export

    if bool(scope_ids) == everything:
        raise click.UsageError("Give either --scope or --all.")
    done = cli.run_job(lambda job: export(job, scope_ids, out), writes=False)
    cli.print_summary(
        done, f"Exported {plural(done['scopes'], 'scope')} to {out} ({done['bytes'] / 1e6:,.1f} MB)"
    )


@main.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@scopes_option
@click.option("--including-erased", is_flag=True, help="Also what has been erased since, to undo a mistake.")
@click.option(
    "--erasures-from",
    "sources",
    metavar="STORE_OR_EXPORT",
    multiple=True,
    help="Learn its erasures and revocations first, and apply them here too. Repeatable.",
)
@store_options()
def restore(
    cli: Invocation, file: Path, scope_ids: tuple[str, ...], including_erased: bool, sources: tuple[str, ...]
) -> None:
    """Read an export into a store, which is created if it is new.

    What the store knows to be erased is left out, and a revoked key stays revoked. Nothing is written unless
    the whole file is good. If it is stopped, run it again.

    \b
      scopefuse restore backup.jsonl --data new-store --erasures-from old-store
    """
    from jobs.archive.restore import restore
    from schemas.settings.sections import absolute

    done = cli.run_job(
        lambda job: restore(job, file, scope_ids, including_erased, list(map(absolute, sources)))
    )
    sentence = with_clauses(
        f"Restored {plural(done['scopes'], 'scope')}",
        ("skipped {}", done["scopes_already_there"], "existing scope"),
        ("brought back {}", done["artifacts_brought_back"], "erased artifact"),
        ("left out {}", done["erased_scopes"], "erased scope"),
        ("left out {}", done["erased_artifacts"], "erased artifact"),
        ("kept {} revoked", done["revoked_keys"], "key"),
        ("applied {}", done["erasures_applied"], "erasure"),
    )
    cli.print_summary(done, sentence)
