"""Running a job from a terminal, with a progress bar."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from jobs.runtime.job import Job
from schemas.json import Json
from schemas.settings.root import Settings
from scopefuse.cli.output import print_stderr

if TYPE_CHECKING:
    from scopefuse.cli.backends.remote import RemoteBackend

SECONDS_BETWEEN_LINES = 15


class _ProgressBar:
    """Without a terminal, such as under `ray job submit`, it prints a line now and then instead."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._stage = ""
        self._printed_at = time.monotonic()

    def show(self, stage: str, done: int, total: int | None) -> None:
        if stage != self._stage:
            for task in self._progress.task_ids:
                self._progress.remove_task(task)
            self._stage, self._task = stage, self._progress.add_task(stage, total=total)
        self._progress.update(self._task, completed=done, total=total)
        if self._progress.disable and time.monotonic() > self._printed_at + SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            print_stderr(f"{stage}: {done:,}" + (f" of {total:,}" if total else ""))

    def remark(self, text: str) -> None:
        print_stderr(text)


def run_job(name: str, settings: Settings, work: Callable[[Job], Json], writes: bool = True) -> Json:
    console = Console(stderr=True)
    stage = TextColumn("{task.description}", markup=False)
    columns = stage, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with (
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
        Job(name, settings, _ProgressBar(progress), writes) as job,
    ):
        summary = work(job)
    return summary | job.summary()


@contextmanager
def remote_backend(job: Job, url: str, token: str | None, flag: str = "--url") -> Iterator["RemoteBackend"]:
    """A connection to a server, closed on the job's event loop. `flag` is the option that gave the URL."""
    from scopefuse.cli.backends.remote import RemoteBackend

    server = RemoteBackend(url, token, url_flag=flag)
    try:
        yield server
    finally:
        job.driver.wait_for(server.aclose())
