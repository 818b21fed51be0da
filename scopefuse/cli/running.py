"""Running a job from a terminal, with its progress in view."""

import time
from collections.abc import Callable
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from jobs.runtime.job import Job
from schemas.settings.root import Settings
from scopefuse.cli.failures import FAILED
from scopefuse.cli.output import counted, print_json, printable, tell

SECONDS_BETWEEN_LINES = 15

Summary = dict[str, Any]


class _Bar:
    """Where there is no terminal, such as under `ray job submit`, a line now and then."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._stage = ""
        self._told_at = time.monotonic()

    def show(self, stage: str, done: int, total: int | None) -> None:
        if stage != self._stage:
            for task in self._progress.task_ids:
                self._progress.remove_task(task)
            self._stage, self._task = stage, self._progress.add_task(stage, total=total)
        self._progress.update(self._task, completed=done, total=total)
        if self._progress.disable and time.monotonic() > self._told_at + SECONDS_BETWEEN_LINES:
            self._told_at = time.monotonic()
            tell(f"{stage}: {done:,}" + (f" of {total:,}" if total else ""))

    def remark(self, text: str) -> None:
        tell(text)


def run_job(name: str, settings: Settings, work: Callable[[Job], Summary], writes: bool = True) -> Summary:
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    with (
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
        Job(name, settings, _Bar(progress), writes) as job,
    ):
        summary = work(job)
    return summary | job.summary()


def conclude(summary: Summary, as_json: bool, sentence: str) -> None:
    """Print the closing summary, and end as failed if anything could not be processed."""
    if as_json:
        print_json(summary)
    else:
        workers = f" on {counted(summary['workers'], 'Ray worker')}" if summary["workers"] else ""
        click.echo(printable(f"{sentence} in {summary['seconds']:.1f} s{workers}."))
    if summary["failed"]:
        tell(f"error: {counted(summary['failed'], 'failure')}, named above; the rest was done")
        click.get_current_context().exit(FAILED)
