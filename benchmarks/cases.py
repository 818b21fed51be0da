"""Small search cases: a few records, a query, and what must and must not come back."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import httpx

from benchmarks.datasets import read_rows
from benchmarks.search_api import connect, memories_path, search_memories
from benchmarks.systems import Scopefuse

FITTED = Path(__file__).with_name("case_sets") / "fitted.jsonl"
HELD_OUT = FITTED.with_name("held_out.jsonl")
LIMIT = 5


class Case(NamedTuple):
    name: str
    kind: str
    records: list[dict[str, Any]]
    query: str
    now: str | None = None
    first: str | None = None
    within: Mapping[str, list[str]] = {}
    """The ids that must be in so many top places."""
    absent: Sequence[str] = ()
    empty: bool = False

    @property
    def labels(self) -> dict[str, int]:
        return {id_: 1 for ids in self.within.values() for id_ in ids} | (
            {self.first: 2} if self.first else {}
        )

    def is_met_by(self, ids: list[str]) -> bool:
        is_placed = all(set(wanted) <= set(ids[: int(top)]) for top, wanted in self.within.items())
        leads = self.first is None or ids[:1] == [self.first]
        return leads and is_placed and set(self.absent).isdisjoint(ids) and not (self.empty and ids)

    def run(self, client: httpx.Client) -> list[str]:
        """In a new scope of its name."""
        client.post(memories_path(self.name), json={"memories": self.records}).raise_for_status()
        return search_memories(client, self.name, self.query, limit=LIMIT, now=self.now).ranking


def read_cases(file: Path) -> list[Case]:
    return [Case(**row) for row in read_rows(file)]


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(files: Sequence[Path]) -> None:
    """Count the cases in FILES, or in the project's own, that the default search gets right."""
    for file in files or (FITTED, HELD_OUT):
        cases = read_cases(file)
        with (
            TemporaryDirectory() as folder,
            Scopefuse().serving(folder) as target,
            connect(target.url) as client,
        ):
            missed = [case.name for case in cases if not case.is_met_by(case.run(client))]
        click.echo(
            f"{file.name}: {len(cases) - len(missed)} of {len(cases)}. Missed: {', '.join(missed) or 'none'}"
        )


if __name__ == "__main__":
    main()
