"""Showing search results and memories in a terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from schemas.families import ATOMIC, EXPERIENCE, SKILL, TOPIC
from schemas.json import Json
from scopefuse.cli.output import print_stderr, print_table, printable

DEGRADED_NOTES = {
    "text-fallback": "searching by text alone, since the scope's model is down or not in the settings",
    "unembedded-records": "some of the scope's records have no vectors, so only their words can find them",
    "query-script": "the embedding model does not cover the query's script, so only words can find anything",
    "record-script": "the embedding model does not cover the script of some records, so only their words can find them",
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
LISTED_CHARACTERS = 300


def tell_if_degraded(answer: Json) -> None:
    for reason in answer["went_without"]:
        print_stderr(f"note: {DEGRADED_NOTES.get(reason, f'the search went without: {reason}')}")


def print_results(results: list[Json], with_scopes: bool = False) -> None:
    if not results:
        Console().print("No results.")
        return
    names = ["scope", "id"] if with_scopes else ["id"]
    table = Table(
        Column("score", justify="right", no_wrap=True),
        Column("found by", no_wrap=True),
        *(Column(name, overflow="fold", max_width=MAX_ID_COLUMNS) for name in names),
        Column("text", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for result in results:
        for score, found_by, id_, text in _rows(result):
            cells = score, found_by, *([result["scope"]] if with_scopes else []), id_, text
            # A plain string would be read as markup.
            table.add_row(*(Text(printable(cell)) for cell in cells))
    Console().print(table)


def _rows(result: Json) -> Iterator[tuple[str, str, str, str]]:
    """With its neighbours, in the thread's order."""
    scores, id_ = result["scores"], result.get("id") or result["artifact_id"]
    yield from (("", "before", other["id"], _opening(other["text"])) for other in result.get("before", ()))
    yield f"{scores['retrieval']:.3f}", "+".join(scores["channels"]), id_, _gist(result)
    if repeats := result.get("repeats"):
        yield "", "repeats", "", f"stored {len(repeats) + 1} times"
    yield from (("", "after", other["id"], _opening(other["text"])) for other in result.get("after", ()))


def _gist(result: Json) -> str:
    text = " — ".join(result["content"][field] for field in SHOWN_FIELDS[result["family"]])
    if "passage" not in result:
        return text
    start, end = result["passage"]["start"], result["passage"]["end"]
    passage, goes_on = (text, True) if result["is_cut"] else (text[start:end], end < len(text))
    return "…" * bool(start) + passage + "…" * goes_on


def print_memories(memories: list[Json]) -> None:
    def cells(memory: Json) -> list[object]:
        time = (memory["time"] or memory["updated"])[:16].replace("T", " ")
        return [memory["id"], time, memory["author"], _opening(memory["text"])]

    print_table(["id", "time", "author", "text"], map(cells, memories))


def _opening(text: str) -> str:
    return text if len(text) <= LISTED_CHARACTERS else text[:LISTED_CHARACTERS] + "…"
