"""Ways to drive scopefuse that several test modules share."""

import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
import uvicorn
from fastapi.testclient import TestClient

from cluster.channels.lexical import LexicalChannels
from cluster.channels.vector import VectorChannels
from cluster.engine import Engine
from cluster.models.rerankers import load_reranker
from cluster.store import Store
from schemas.settings.root import Settings
from serve_app.api import create_api
from serve_app.http.state import ServerState

COMMAND = str(Path(sys.executable).with_name("scopefuse"))
FAILURE = {
    "signature": {"recall_cue": "cue"},
    "repair_surface": "working_state",
    "verification": {"condition": "condition", "check_subject": "subject"},
}


def memory(artifact_id, text, kind="note", **extras):
    content = {"kind": kind, "text": text}
    return {"family": "atomic-memory", "artifact_id": artifact_id, "content": content, **extras}


def topic(artifact_id, title="Title", summary="Summary", detail="Detail", **extras):
    content = {"title": title, "summary": summary, "detail": detail}
    return {"family": "topic-memory", "artifact_id": artifact_id, "content": content, **extras}


def experience(artifact_id, situation="Situation", **more_content):
    content = {"situation": situation, "action": "Action", "outcome": "Outcome", "lesson": "Lesson"}
    return {"family": "experience", "artifact_id": artifact_id, "content": content | more_content}


def skill(artifact_id, description="Description", **more_content):
    content = {"name": "name", "description": description, "instructions": "Steps", "validation": ["Check"]}
    return {"family": "skill", "artifact_id": artifact_id, "content": content | more_content}


def scope_path(scope):
    return f"/v1/scopes/{quote(scope, safe='')}"


def artifact_path(scope, artifact_id, family="atomic-memory"):
    return f"{scope_path(scope)}/artifacts/{family}/{quote(artifact_id, safe='')}"


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json()


def refusal(response):
    """The status, code and dotted parameter path of an error."""
    error = response.json()["error"]
    assert error.keys() == {"code", "message", "details"}
    details = error["details"] or {}
    path = ".".join(map(str, details["errors"][0]["loc"])) if "errors" in details else details.get("field")
    return response.status_code, error["code"], path or None


class Api:
    def __init__(self, http, engine=None):
        self.http = http
        self.engine = engine
        self.url = str(http.base_url).rstrip("/")

    def try_batch(self, scope, *artifacts, **options):
        return self.http.post(f"{scope_path(scope)}/batch", json={"artifacts": artifacts, **options})

    def batch(self, scope, *artifacts, **options):
        """The revision of each artifact."""
        return [ref["revision"] for ref in ok(self.try_batch(scope, *artifacts, **options))["artifacts"]]

    def try_search(self, scope, query, family="atomic-memory", **options):
        return self.http.post(
            f"{scope_path(scope)}/artifacts/{family}/search", json={"query": query, **options}
        )

    def search(self, scope, query, **options):
        return ok(self.try_search(scope, query, **options))["results"]

    def ids(self, scope, query, **options):
        return [result["artifact_id"] for result in self.search(scope, query, **options)]

    def read(self, scope, artifact_id, family="atomic-memory", **options):
        return self.http.get(artifact_path(scope, artifact_id, family), **options)

    def post(self, route, **body):
        return self.http.post(f"/v1/{route}", json=body)

    def put(self, path, etag, **body):
        return self.http.put(path, json=body, headers={"If-Match": etag} if etag else {})

    def pages(self, path, body=None, **params):
        """The items of every page: by POST if there is a body, and else by GET."""
        page = ok(self.http.get(path, params=params) if body is None else self.http.post(path, json=body))
        if page["next_cursor"] is None:
            return [page["items"]]
        cursor = {"cursor": page["next_cursor"]}
        return [page["items"], *self.pages(path, None if body is None else body | cursor, **params | cursor)]

    def try_forget(self, scope, artifact_id, revision=1, state_version=0):
        artifact = {"family": "atomic-memory", "artifact_id": artifact_id, "revision": revision}
        target = {"artifact": artifact, "state_version": state_version}
        return self.post("atomic-memory/lifecycle", scope_id=scope, target=target, state="forgotten")

    def try_govern(self, scope, artifact_id, state, generation=0, **more):
        body = {"artifact_id": artifact_id, "expected_generation": generation, "lifecycle_state": state}
        return self.post("skill/lifecycle", scope_id=scope, **body, **more)

    def try_memories(self, scope, route="", **body):
        return self.http.post(f"{scope_path(scope)}/memories{route and '/' + route}", json=body)

    def add(self, scope, *memories):
        """Each is a text, or a memory's fields. Returns the ids."""
        memories = [{"text": memory} if isinstance(memory, str) else memory for memory in memories]
        return ok(self.try_memories(scope, memories=memories))["ids"]

    def find(self, scope, query=None, **options):
        return ok(self.try_memories(scope, "search", query=query, **options))["results"]

    def found(self, scope, query=None, **options):
        return [hit["id"] for hit in self.find(scope, query, **options)]

    def memories(self, scope, **options):
        """Those of every page."""
        return [item for page in self.pages(f"{scope_path(scope)}/memories/list", options) for item in page]

    def listed(self, scope, **options):
        return [memory["id"] for memory in self.memories(scope, **options)]

    def update(self, scope, changes, **selection):
        return ok(self.try_memories(scope, "update", set=changes, **selection))["count"]

    def delete(self, scope, **selection):
        return ok(self.try_memories(scope, "delete", **selection))["count"]

    def new_scope(self, key="key"):
        body = {"title": "Title", "summary": "Summary", "idempotency_key": key}
        return ok(self.http.post("/v1/scopes", json=body), 201)["scope_id"]


def new_engine(data, embedders=(), **settings):
    settings = Settings(**{"data": str(data), "shards": 2, "embedding": "none", **settings})
    store = Store(settings.data, settings.shards)
    lexical = LexicalChannels(store, settings.cache_size)
    vector = VectorChannels(store, settings.cache_size, embedders)
    return Engine(settings, store, lexical, vector, load_reranker(settings))


@contextmanager
def api_without_ray(data, embedders=(), **settings):
    engine = new_engine(data, embedders, **settings)
    with TestClient(create_api(ServerState(engine)), base_url="http://localhost") as http:
        yield Api(http, engine)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def served(data, *flags, cwd=None):
    """A real cluster. Yields its `serve` process and an Api."""
    port = free_port()
    process = subprocess.Popen([COMMAND, "serve", "--data", str(data), "--port", str(port), *flags], cwd=cwd)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as http:
            deadline = time.monotonic() + 180
            while not _is_ready(http):
                assert process.poll() is None, "serve ended before it was ready"
                assert time.monotonic() < deadline, "serve did not become ready"
                time.sleep(0.25)
            yield process, Api(http)
    finally:
        process.send_signal(signal.SIGTERM)
        process.wait(60)


def _is_ready(http):
    try:
        return http.get("/health/ready").status_code == 200
    except httpx.TransportError:
        return False


@contextmanager
def on_a_port(data, embedders=(), wrap=lambda app: app, **settings):
    """The application on loopback, without Ray. Yields an Api."""
    engine = new_engine(data, embedders, **settings)
    config = uvicorn.Config(wrap(create_api(ServerState(engine))), port=free_port(), log_level="critical")
    (thread := threading.Thread(target=(server := uvicorn.Server(config)).run)).start()
    try:
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.01)
        with httpx.Client(base_url=f"http://127.0.0.1:{config.port}", timeout=60, trust_env=False) as http:
            yield Api(http, engine)
    finally:
        server.should_exit = True
        thread.join()
