"""`scopefuse export` and `scopefuse restore`."""

from pathlib import Path

import click

from scopefuse.options import job_settings, scopes_option, store_options
from scopefuse.output import counted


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

    \b
      scopefuse export --all --out backup.jsonl
    """
    from jobs.archive.export import export
    from scopefuse.running import conclude, run_job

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
@store_options()
def restore(file: Path, data: str | None, config: Path | None, as_json: bool) -> None:
    """Read an export into a store, which is created if it is new.

    Nothing is written unless the whole file is good. If it is stopped, run it again.

    \b
      SCOPEFUSE_SHARDS=64 scopefuse restore backup.jsonl --data s3://memories/store
    """
    from jobs.archive.restore import restore
    from scopefuse.running import conclude, run_job

    done = run_job("restore", job_settings(config, data=data), lambda job: restore(job, file))
    left = (
        f", and left {there:,} that the store has as they are,"
        if (there := done["scopes_already_there"])
        else ""
    )
    conclude(done, as_json, f"Restored {counted(done['scopes'], 'scope')}{left}")
