"""A terminal's searches, whose answers have one shape for every family."""

from retrieval.index.vectors import l2_distance
from schemas.api.content import stored_memory
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC, Family
from schemas.fields import artifact_id_of
from schemas.json import Json
from scopefuse.cli.backends.remote import RemoteBackend
from scopefuse.cli.output import print_stderr
from scopefuse.client.encoding import given
from scopefuse.client.operations.scoping import scope_settings

DEGRADED_HEADER = "X-Scopefuse-Degraded"


async def search_memories(server: RemoteBackend, scope_id: str, options: Json) -> Json:
    """The memory route's answer. Each hit also has the keys by which scripts read a result of any family."""
    # Only an explanation says which channels found a hit.
    answer: Json = (await server.post(scope_id, "memories/search", options | {"explain": True})).body
    for hit in answer["results"]:
        hit |= _as_an_artifact(hit)
    if not (options.get("explain") or options.get("why")):
        for explained in (answer, *answer["results"]):
            explained.pop("explain", None)
    return answer


def _as_an_artifact(hit: Json) -> Json:
    channels = {
        name: {"raw": channel["raw"], "metric": "bm25", "higher_is_better": True}
        if name != "vector"
        else {"raw": l2_distance(min(channel["raw"], 1)), "metric": "l2_distance", "higher_is_better": False}
        for name, channel in hit["explain"]["channels"].items()
        if channel["rank"] and name in (own.name for own in ATOMIC.channels)
    }
    context = given(**{name: hit[name] for name in ("thread", "position", "author")})
    context["time"] = hit["time"] or hit["created"]
    return {
        "family": ATOMIC.name,
        "artifact_id": artifact_id_of(hit["id"]),
        "content": stored_memory(hit["kind"], hit["text"]),
        "lineage": {"tags": hit["tags"], "context": context, "metadata": hit["metadata"]},
        "scores": {"retrieval": hit["score"], "channels": channels},
    }


async def search_artifacts(server: RemoteBackend, scope_id: str, family: Family, options: Json) -> Json:
    """Without a mode, this route is hybrid where the family has vectors and the model answers."""
    body = given(**options, include_scores=True)
    if body.get("mode") == "auto":
        del body["mode"]
    reply = await server.post(scope_id, f"artifacts/{family.name}/search", body)
    return {**reply.body, "went_without": reply.headers.get_list(DEGRADED_HEADER, split_commas=True)}


async def tell_if_missing(server: RemoteBackend, scope_id: str) -> None:
    """To the memory routes it is just empty, but in a terminal it is mostly a slip."""
    try:
        await server.run(scope_settings(scope_id))
    except ScopefuseError as error:
        if error.code != "scope_not_found":
            raise
        print_stderr(f"note: {error}")
