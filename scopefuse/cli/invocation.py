"""What a command gets from the options that all commands share: its settings, and a way to run a job."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from schemas.json import Json
from scopefuse.cli.failures import FAILED
from scopefuse.cli.output import plural, print_json, print_stderr, printable

if TYPE_CHECKING:
    from jobs.runtime.job import Job
    from schemas.settings.root import Settings

SETTING_FLAGS = ("data", "embedding", "analyzer", "address", "cpus", "host", "port", "auth")


@dataclass
class Invocation:
    config: Path | None
    as_json: bool
    flags: dict[str, Any]
    """The command's options that override a setting. None means not given."""

    @functools.cached_property
    def settings(self) -> "Settings":
        from schemas.settings.root import load_settings

        flags = dict(self.flags)
        cpus = flags.pop("cpus", None)
        return load_settings(self.config, jobs={"cpus": cpus} if cpus else None, **flags)

    def check_destination(self, url: str | None) -> None:
        """For commands that can go through a server: point out the options that do not apply."""
        token_source = click.get_current_context().get_parameter_source("token")
        if url is None and token_source is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError("--token needs --url.")
        for name, value in self.flags.items():
            if url is not None and value is not None and name in ("data", "embedding"):
                print_stderr(f"note: --{name} has no effect with --url; the server's own setting holds")

    def run_job(self, work: Callable[["Job"], Json], writes: bool = True) -> Json:
        """Run `work` as a job named after the command, and return its summary."""
        from scopefuse.cli.running import run_job

        return run_job(str(click.get_current_context().info_name), self.settings, work, writes)

    def print_summary(self, summary: Json, sentence: str) -> None:
        """Print a job's summary or the sentence, and exit as failed if anything could not be processed."""
        if self.as_json:
            print_json(summary)
        else:
            workers = f" on {plural(summary['workers'], 'Ray worker')}" if summary["workers"] else ""
            click.echo(printable(f"{sentence} in {summary['seconds']:.1f} s{workers}."))
        if summary["failed"]:
            print_stderr(f"error: {plural(summary['failed'], 'failure')}, named above; the rest was done")
            click.get_current_context().exit(FAILED)


def pass_invocation(command: Callable[..., None]) -> Callable[..., None]:
    """Call the command with an `Invocation` first, in place of the options that it holds."""

    @functools.wraps(command)
    def run(config: Path | None, as_json: bool, **options: Any) -> None:
        flags = {name: options.pop(name) for name in list(options) if name in SETTING_FLAGS}
        command(Invocation(config, as_json, flags), **options)

    return run
