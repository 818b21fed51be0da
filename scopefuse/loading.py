"""Running the ingest job from a terminal, with its progress in view."""

import asyncio
import functools
from collections.abc import Iterable, Iterator
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from jobs.ingest import Advance, check_files, write_rows
from jobs.spool import Spool, temporary_spool
from schemas.families import Family
from scopefuse.backends.base import Backend


class Loaded(NamedTuple):
    rows: int
    scopes: int
    keys_kept_as_metadata: list[str]


def load_files(
    files: Iterable[Path], backend: "aclosing[Backend]", family: Family, scope_id: str | None, embed: bool
) -> Loaded:
    async def write(spool: Spool, advance: Advance) -> None:
        async with backend as opened:
            await write_rows(spool, opened.batch, embed, advance)

    with temporary_spool() as spool:
        # Outside the event loop, which would put off a Ctrl-C until this pass had ended.
        with _progress("Checking rows", total=None) as advance:
            other_keys = check_files(files, family, scope_id, spool, advance)
        rows, scopes = spool.counts()
        with _progress("Writing rows", total=rows) as advance:
            asyncio.run(write(spool, advance))
    return Loaded(rows, scopes, other_keys)


@contextmanager
def _progress(description: str, total: int | None) -> Iterator[Advance]:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        yield functools.partial(progress.advance, progress.add_task(description, total=total))
