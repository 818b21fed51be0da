"""The requests that only read, and a look at the store's bytes."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from pytest import approx

from tests.stateful import model
from tests.stateful.model import MEMORY, OWN_VECTORS
from tests.stateful.steps import NO_ARTIFACT, NO_SCOPE, SCOPES, ArtifactStep, Step, outcome
from tests.stateful.writes import marker_of

MARKER = re.compile(b"zq[a-z]{4}k|" + "|".join(SCOPES).encode())


def all_pages(node, path, read, limit, body=None, **query):
    """What `read` takes from each item: by POST if there is a body, and else by GET."""
    items, paging = [], {"limit": limit}
    while True:
        if body is None:
            response = node.request("GET", path, **query, **paging)
        else:
            response = node.request("POST", path, body | paging)
        if response.status != 200:
            return outcome(response)
        items += map(read, response.body["items"])
        if response.body["next_cursor"] is None:
            return items
        paging["cursor"] = response.body["next_cursor"]


def texts_of(content):
    return {name: content[name] for name in ("kind", "text", "title", "summary", "detail") if name in content}


@dataclass
class Read(ArtifactStep):
    def run(self, node):
        def read(body):
            details = (body["details"][name] for name in ("tags", "state", "context"))
            tags, state, context = details
            return body["revision"], texts_of(body["content"]), tags, state, context.get("thread")

        return outcome(node.request("GET", self.path, include_details="true"), read)

    def apply_to(self, scope, artifact):
        head = artifact.head
        return scope.number(head), head.content, artifact.tags, artifact.state, head.context.get("thread")


@dataclass
class ReadRevision(ArtifactStep):
    """The revision that is `back` before the head, which may be an erased artifact's."""

    back: int

    def prepare(self, world, node):
        self.revision = max(1, world.revision_numbers(self.scope_id, self.key)[-1] - self.back)

    def run(self, node):
        response = node.request("GET", f"{self.path}/revisions/{self.revision}")
        return outcome(response, lambda body: texts_of(body["content"]))

    def apply_to(self, scope, artifact):
        wanted = (old.content for old in artifact.revisions if scope.has_number(old, self.revision))
        return next(wanted, NO_ARTIFACT)


@dataclass
class ListRevisions(ArtifactStep):
    limit: int = 100

    def run(self, node):
        return all_pages(node, f"{self.path}/revisions", lambda item: item["revision"], self.limit)

    def apply_to(self, scope, artifact):
        return [scope.number(revision) for revision in reversed(artifact.revisions)]


@dataclass
class ListArtifacts(Step):
    family: str
    limit: int = 100

    def run(self, node):
        path = f"{self.scope_path}/artifacts/{self.family}"
        found = all_pages(node, path, lambda item: (item["artifact_id"], item["revision"]), self.limit)
        # Topics are listed by the time of writing, which the model does not know.
        return sorted(found) if self.family != MEMORY and isinstance(found, list) else found

    def apply(self, scope):
        listed = [
            (id_, scope.number(artifact.head)) for id_, artifact in scope.of_family(self.family).items()
        ]
        return listed if scope.exists else NO_SCOPE


@dataclass
class ListMemories(Step):
    states: tuple[str, ...] = ("active", "forgotten")
    filters: dict = field(default_factory=dict)
    limit: int = 100

    def run(self, node):
        def read(item):
            reference = item["artifact"]
            facts = item["text"], item["state"], item["state_version"]
            return reference["artifact_id"], reference["revision"], *facts

        body = {"scope_id": self.scope_id, "states": self.states, **self.filters}
        return all_pages(node, "/v1/atomic-memory/list", read, self.limit, body)

    def apply(self, scope):
        listed = [
            (id_, scope.number(memory.head), memory.head.content["text"], memory.state, memory.state_version)
            for id_, memory in scope.of_family(MEMORY).items()
            if memory.state in self.states and model.passes(memory, self.filters)
        ]
        return listed if scope.exists else NO_SCOPE


@dataclass
class ListTagged(Step):
    """Of all families and states, the artifacts that have any of the tags."""

    tags: list[str]

    def run(self, node):
        def read(item):
            return item["target"]["family"], item["target"]["artifact_id"], item["tags"]

        body = {"tags": self.tags, "match": "any", "include_inactive": True}
        return all_pages(node, f"{self.scope_path}/artifact-tags/query", read, 100, body)

    def apply(self, scope):
        tagged = [
            (*key, found.tags) for key, found in scope.artifacts.items() if {*found.tags} & {*self.tags}
        ]
        return sorted(tagged) if scope.exists else NO_SCOPE


@dataclass
class ListScopes(Step):
    scope_id: None = None
    limit: int = 100

    def run(self, node):
        return all_pages(node, "/v1/scopes", lambda item: item["scope_id"], self.limit)

    def apply(self, scope):
        return scope.scope_id, scope.exists

    def agrees(self, answer, expected):
        scope_id, exists = expected
        return answer == [id_ for id_ in SCOPES if id_ in answer] and (scope_id in answer) == exists


@dataclass
class Search(Step):
    """The limit leaves nothing out, so no tie decides what comes back."""

    family: str
    query: str
    mode: str = "hybrid"
    filters: dict = field(default_factory=dict)

    def prepare(self, world, node):
        if self.scope_id == OWN_VECTORS:  # this route takes no vector
            self.mode = "text"

    def run(self, node):
        def raw(score):
            return score["raw"] if score["metric"] == "bm25" else 1 - score["raw"] ** 2 / 2

        def read(body):
            order = [(-hit["scores"]["retrieval"], hit["artifact_id"]) for hit in body["results"]]
            assert order == sorted(order) and len({id_ for _, id_ in order}) == len(order)
            return {
                hit["artifact_id"]: (
                    hit["revision"],
                    texts_of(hit["content"]),
                    {name: raw(score) for name, score in hit["scores"]["channels"].items()},
                )
                for hit in body["results"]
            }

        body = {"query": self.query, "mode": self.mode, "limit": 20, "include_scores": True}
        body |= {"filters": self.filters} if self.filters else {}
        return outcome(node.request("POST", f"{self.scope_path}/artifacts/{self.family}/search", body), read)

    def apply(self, scope):
        heads = {id_: artifact.head for id_, artifact in scope.of_family(self.family).items()}
        found = {
            id_: (scope.number(heads[id_]), heads[id_].content, approx(scores, abs=1e-4))
            for id_, scores in model.search(scope, self.family, self.query, self.mode, self.filters).items()
        }
        return found if scope.exists else NO_SCOPE


@dataclass
class ReadBytes(Step):
    """After a purge, no file holds what was erased. That the live texts are found shows that they can be."""

    scope_id: None = None
    ids_too: bool = True

    def run(self, node):
        files = (Path(top, name) for top, _, names in os.walk(node.settings["data"]) for name in names)
        return {word.decode() for file in files for word in MARKER.findall(file.read_bytes())}

    def apply(self, scope):
        live = {marker_of(old.content) for artifact in scope.artifacts.values() for old in artifact.revisions}
        return {"present": live, "absent": scope.erased_words - (set() if self.ids_too else {scope.scope_id})}

    def agrees(self, answer, expected):
        return expected["present"] <= answer and not expected["absent"] & answer
