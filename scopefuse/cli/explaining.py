"""Showing a search's explanation in a terminal."""

from collections.abc import Iterable, Iterator

import click

from schemas.json import Json
from scopefuse.cli.output import printable

PRIORS = "length", "date", "author"
LOST = {
    "absent": "not found",
    "inactive": "not searched",
    "filtered": "filtered out",
    "no_vector": "not searched",
    "not_admitted": "not admitted",
    "below_depth": "below the depth",
    "min_score": "under a threshold",
    "thresholds": "under a threshold",
    "relevance": "left out",
    "repeats": "folded",
    "returned": "returned",
}


def print_explanation(response: Json) -> None:
    _print(_of_the_search(response["explain"]))
    for rank, result in enumerate(response["results"], 1):
        _print(_of_a_result(rank, result.get("id") or result["artifact_id"], result["explain"]))


def print_why(why: Json) -> None:
    verdict = LOST.get(why["stage"], f"lost at the stage {why['stage']}")
    _print([f"{why['artifact_id']} was {verdict}: {why['reason']}"])


def _print(lines: Iterable[str]) -> None:
    click.echo()
    for line in lines:
        click.echo(printable(line).replace("\n", " "))


def _of_the_search(search: Json) -> Iterator[str]:
    fusion = search["fusion"]
    further = "".join(f", {name} {value}" for name, value in fusion["params"].items() if name != "weights")
    yield f"profile   {search['profile']}: {search['mode']}, {fusion['method']}{further}, depth {search['depth']}"
    yield f"terms     {' '.join(search['terms']) or '(none)'}"
    for named in search["dates"]:
        yield f"date      {named['text']}: {named['first']} to {named['last']}"
    for name, work in search["channels"].items():
        counts = f"{work['searched']} searched, {work['admitted']} admitted, {work['returned']} returned"
        yield f"channel   {name}: weight {work['weight']:g}, {counts}, {work['ms']:.1f} ms"
    stages = (f"{stage['stage']} {stage['count']} ({stage['ms']:.1f} ms)" for stage in search["stages"])
    yield f"stages    {', '.join(stages)}"
    if "relevance" in search:
        yield f"relevance {search['relevance']['reason']}"


def _of_a_result(rank: int, artifact_id: str, result: Json) -> Iterator[str]:
    reranked = "" if result["rerank_score"] is None else f", reranked {result['rerank_score']:.3f}"
    yield f"{rank}. {artifact_id}: score {result['score']:.3f}{reranked}"
    for name, channel in result["channels"].items():
        facts = [
            f"rank {channel['rank']} by {channel['passage']['name']}" if channel["rank"] else "not returned"
        ]
        facts += [] if channel["raw"] is None else [f"raw {channel['raw']:.3f}"]
        yield f"   {channel['contribution']:+.3f}  {name}: {', '.join(facts)}"
    for name, added in result["priors"].items():
        if added:
            yield f"   {added:+.3f}  {name} {'prior' if name in PRIORS else 'signal'}"
    for label, key in (("terms", "matched_terms"), ("terms of neighbours", "neighbour_terms")):
        if result[key]:
            yield f"   {label}: {' '.join(result[key])}"
