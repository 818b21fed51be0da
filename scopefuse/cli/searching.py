"""Searching from a terminal: building the request, and showing the results."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from schemas.api.search import SearchRequest
from schemas.families import ATOMIC, EXPERIENCE, SKILL, TOPIC
from schemas.fields import refusing_invalid
from scopefuse.cli.backends.base import Found
from scopefuse.cli.output import print_stderr, printable

DEGRADED_NOTES = {
    "unembedded-records": "some of the scope's records have no vectors, so only their words can find them",
    "query-script": "the embedding model does not cover the query's script, so text mode may rank better",
    "damaged-shard": "the shard's newest version is damaged, so this searched the one before; run `scopefuse compact`",
    "scope-profile": "the scope's profile is not in the settings, so the default one ranked this search",
}
SHOWN_FIELDS = {
    ATOMIC.name: ["text"],
    TOPIC.name: ["title", "summary"],
    EXPERIENCE.name: ["situation", "lesson"],
    SKILL.name: ["name", "description"],
}
MAX_ID_COLUMNS = 28


def search_request(**fields: object) -> SearchRequest:
    """A field that is None was not given."""
    given = {name: value for name, value in fields.items() if value is not None}
    with refusing_invalid():
        return SearchRequest.model_validate(given | {"include_scores": True})


def tell_if_degraded(found: Found) -> None:
    for reason in found.degraded:
        print_stderr(f"note: {DEGRADED_NOTES.get(reason, f'the search went without: {reason}')}")


def print_results(results: list[dict[str, Any]]) -> None:
    if not results:
        Console().print("No results.")
        return
    table = Table(
        Column("score", justify="right", no_wrap=True),
        Column("found by", no_wrap=True),
        Column("id", overflow="fold", max_width=MAX_ID_COLUMNS),
        Column("text", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for result in results:
        scores = result["scores"]
        channels = "+".join(scores["channels"])
        cells = f"{scores['retrieval']:.3f}", channels, result["artifact_id"], _gist(result)
        # A plain string would be read as markup.
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console().print(table)


def _gist(result: dict[str, Any]) -> str:
    return " — ".join(result["content"][field] for field in SHOWN_FIELDS[result["family"]])
