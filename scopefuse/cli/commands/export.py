"""`scopefuse export` and `scopefuse restore`."""

from pathlib import Path

import click

from scopefuse.cli.options import job_settings, scopes_option, store_options
from scopefuse.cli.output import counted


@click.command()
@scopes_option
@click.option("--all", "everything", is_flag=True, help="Every scope, and the access keys.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new file.")
@store_options()
def export(
    scope_ids: tuple[str, ...],
    everything: bool,
    out: Path,
    data: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Write scopes to a JSON Lines file, with their history, settings, tokens and vectors.

    With --all, a table that cannot be read is named, the rest is written, and the exit status is 1.

    \b
      scopefuse export --all --out backup.jsonl
    """
    from jobs.archive.export import export
    from scopefuse.cli.running import conclude, run_job

    if bool(scope_ids) == everything:
        raise click.UsageError("Give either --scope or --all.", click.get_current_context())
    done = run_job(
        "export", job_settings(config, data=data), lambda job: export(job, scope_ids, out), writes=False
    )
    conclude(
        done, as_json, f"Exported {counted(done['scopes'], 'scope')} to {out} ({done['bytes'] / 1e6:,.1f} MB)"
    )


@click.command()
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
    file: Path,
    scope_ids: tuple[str, ...],
    including_erased: bool,
    sources: tuple[str, ...],
    data: str | None,
    config: Path | None,
    as_json: bool,
) -> None:
    """Read an export into a store, which is created if it is new.

    What the store knows to be erased is left out, and a revoked key stays revoked. Nothing is written unless
    the whole file is good. If it is stopped, run it again.

    \b
      scopefuse restore backup.jsonl --data new-store --erasures-from old-store
    """
    from jobs.archive.restore import restore
    from schemas.settings.sections import absolute
    from scopefuse.cli.running import conclude, run_job

    done = run_job(
        "restore",
        job_settings(config, data=data),
        lambda job: restore(job, file, scope_ids, including_erased, list(map(absolute, sources))),
    )
    clauses = (
        ("left {} that the store already has", "scopes_already_there", "scope"),
        ("brought back {}", "artifacts_brought_back", "erased artifact"),
        ("left out {}", "erased_scopes", "erased scope"),
        ("left out {}", "erased_artifacts", "erased artifact"),
        ("kept {} revoked", "revoked_keys", "key"),
        ("applied {}", "erasures_applied", "erasure"),
    )
    told = [words.format(counted(done[tally], noun)) for words, tally, noun in clauses if done[tally]]
    conclude(done, as_json, ", ".join([f"Restored {counted(done['scopes'], 'scope')}", *told]))
