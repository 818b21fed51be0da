"""Running the ingest job from a terminal, with its progress in view."""

import asyncio
import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jobs.ingest import Advance, check_files, write_rows
from jobs.spool import Spool, temporary_spool
from schemas.families import ATOMIC, Family
from schemas.settings import Settings
from scopefuse.backends import open_backend


class Loaded(NamedTuple):
    rows: int
    scopes: int
    keys_kept_as_metadata: list[str]


def load_files(
    files: Iterable[Path],
    settings: Settings,
    family: Family = ATOMIC,
    *,
    scope_id: str | None = None,
    embed: bool = True,
    url: str | None = None,
    token: str | None = None,
) -> Loaded:
    embed = embed and family.has_vectors
    destination = open_backend(settings, url, token)

    async def write(spool: Spool, rows: int) -> None:
        async with destination as backend:
            if rows:
                backend.prepare_to_write(embed)  # a download draws a progress bar of its own
                with _progress("Writing rows", total=rows) as advance:
                    await write_rows(spool, backend.batch, embed, advance)

    with temporary_spool() as spool:
        # Outside the event loop, which would put off a Ctrl-C until this pass had ended.
        with _progress("Checking rows", total=None) as advance:
            other_keys = check_files(files, family, scope_id, spool, advance)
        rows, scopes = spool.counts()
        asyncio.run(write(spool, rows))
    return Loaded(rows, scopes, other_keys)


@contextmanager
def _progress(description: str, total: int | None) -> Iterator[Advance]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        yield functools.partial(progress.advance, progress.add_task(description, total=total))
