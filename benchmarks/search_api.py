"""The search request that every measured system answers."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx

from benchmarks.datasets import Query
from benchmarks.errors import BenchmarkError

MEMORY_ROUTE = "/v1/scopes/{scope}/memories/search"
UNIFIED_ROUTE = "/v1/scopes/{scope}/artifacts/atomic-memory/search"
ID_KEYS = {MEMORY_ROUTE: "id", UNIFIED_ROUTE: "artifact_id"}
LIMIT = 10
TIMEOUT_SECONDS = 60


Request = tuple[str, dict[str, Any]]
"""A path, and the body to post there."""


class Target(NamedTuple):
    url: str
    headers: Mapping[str, str] = {}
    scope_ids: Mapping[str, str] = {}
    """Where the server has picked its own."""
    route: str = MEMORY_ROUTE

    def named(self, query: Query) -> Query:
        return query._replace(scope=self.scope_ids.get(query.scope, query.scope))


class Answer(NamedTuple):
    ranking: list[str]
    milliseconds: float
    degraded: str | None
    """What the search went without, if anything."""


def search_path(query: Query, route: str) -> str:
    return route.format(scope=quote(query.scope, safe=""))


def search_body(query: Query, mode: str, **fields: object) -> dict[str, Any]:
    return {"query": query.text, "mode": mode, "limit": LIMIT, **fields}


def remember_request(scope_id: str, text: str) -> Request:
    return "/v1/memory/remember", {"scope_id": scope_id, "kind": "note", "text": text}


def create_scopes(client: httpx.Client, names: Iterable[str]) -> dict[str, str]:
    """The id that the server gives each."""
    bodies = {name: dict.fromkeys(("title", "summary", "idempotency_key"), name) for name in names}
    return {
        name: client.post("/v1/scopes", json=body).raise_for_status().json()["scope_id"]
        for name, body in bodies.items()
    }


def answers(url: str, path: str) -> bool:
    try:
        with connect(url) as client:
            return client.get(path).is_success
    except httpx.TransportError:
        return False


def connect(url: str) -> httpx.Client:
    # The environment's proxy must not stand between a benchmark and loopback.
    return httpx.Client(base_url=url, timeout=TIMEOUT_SECONDS, trust_env=False)


def memories_path(scope_id: str) -> str:
    return f"/v1/scopes/{quote(scope_id, safe='')}/memories"


def search(
    client: httpx.Client, query: Query, mode: str, route: str = UNIFIED_ROUTE, **fields: object
) -> Answer:
    return _answer(client, search_path(query, route), search_body(query, mode, **fields), ID_KEYS[route])


def search_memories(client: httpx.Client, scope_id: str, text: str, **options: object) -> Answer:
    return _answer(client, memories_path(scope_id) + "/search", {"query": text, **options}, "id")


def _answer(client: httpx.Client, path: str, body: dict[str, Any], id_key: str) -> Answer:
    asked = f"{body.get('mode') or 'the'} search for {body['query']!r}"
    try:
        response = client.post(path, json=body)
    except httpx.TransportError as error:
        raise BenchmarkError(f"{asked} got no answer: {error!r}") from error
    if response.status_code != httpx.codes.OK:
        raise BenchmarkError(f"{asked} gave {response.status_code}: {response.text}")
    return Answer(
        ranking=[result[id_key] for result in response.json()["results"]],
        milliseconds=response.elapsed.total_seconds() * 1000,
        degraded=response.headers.get("X-Scopefuse-Degraded"),
    )
