"""The requests that change a scope."""

from dataclasses import dataclass

from tests.stateful.model import MEMORY, Key, id_of
from tests.stateful.steps import NO_ARTIFACT, NO_SCOPE, ArtifactStep, Step, outcome


@dataclass
class Item:
    """One artifact of a batch."""

    key: Key
    words: list[str]
    kind: str = "note"
    thread: str = "a"
    time: str = "2025-03-01T00:00:00Z"
    tags: list[str] | None = None
    repeats_head: bool = False

    def prepare(self, world, scope_id):
        artifact = world.scope(scope_id).artifacts.get(self.key)
        if self.repeats_head and artifact:
            self.content, self.context = artifact.head.content, artifact.head.context
        else:
            self.content = content_of(self.key, self.words, self.kind, world.new_marker())
            self.context = {"thread": self.thread, "time": self.time}

    def names(self):
        is_derived = id_of(self.key) != self.key.artifact_id
        return {"family": self.key.family, "memory_id" if is_derived else "artifact_id": id_of(self.key)}

    def tags_if_given(self):
        return {} if self.tags is None else {"tags": self.tags}


def content_of(key, words, kind, marker):
    text = " ".join([*words, marker])
    if key.family == MEMORY:
        return {"kind": kind, "text": text}
    return {"title": words[0], "summary": kind, "detail": text}


def marker_of(content):
    return (content.get("text") or content["detail"]).split()[-1]


@dataclass
class Batch(Step):
    items: list[Item]
    embed: bool = True

    def prepare(self, world, node):
        for item in self.items:
            item.prepare(world, self.scope_id)

    def run(self, node):
        artifacts = [
            item.names() | {"content": item.content, "context": item.context} | item.tags_if_given()
            for item in self.items
        ]
        response = node.request(
            "POST", f"{self.scope_path}/batch", {"artifacts": artifacts, "embed": self.embed}
        )
        return outcome(response, lambda body: [ref["revision"] for ref in body["artifacts"]])

    def attempt(self, scope):
        for item in self.items:
            scope.mention(item.key, marker_of(item.content))

    def apply(self, scope):
        for item in self.items:
            known = scope.artifacts.get(item.key)
            context = (known.head.context if known else {}) | item.context
            if not known or (known.head.content, known.head.context) != (item.content, context):
                scope.revise(item.key, item.content, context, self.embed)
            scope.amend(item.key, **item.tags_if_given())
        return [scope.number(scope.artifacts[item.key].head) for item in self.items]


@dataclass
class Replace(ArtifactStep):
    words: list[str]

    def prepare(self, world, node):
        self.content = content_of(self.key, self.words, "note", world.new_marker())
        self.seen = world.revision_numbers(self.scope_id, self.key)[-1]

    def run(self, node):
        response = node.request("PUT", self.path, {"content": self.content}, f'"revision:{self.seen}"')
        return outcome(response, lambda body: body["revision"])

    def attempt(self, scope):
        if self.key in scope.artifacts:
            scope.mention(self.key, marker_of(self.content))

    def apply_to(self, scope, artifact):
        if not scope.has_number(artifact.head, self.seen):
            return 412, "revision_conflict"
        scope.revise(self.key, self.content, artifact.head.context)
        return self.seen + 1


@dataclass
class Tag(ArtifactStep):
    tags: list[str]

    def prepare(self, world, node):
        self.etag = node.request("GET", f"{self.path}/tags").etag or '"none"'
        artifact = world.scope(self.scope_id).artifacts.get(self.key)
        self.seen = artifact and (world.revision_numbers(self.scope_id, self.key)[0], artifact.tags)

    def run(self, node):
        return outcome(node.request("PUT", f"{self.path}/tags", {"tags": self.tags}, self.etag))

    def apply_to(self, scope, artifact):
        if not (
            self.seen
            and scope.has_number(artifact.revisions[0], self.seen[0])
            and artifact.tags == self.seen[1]
        ):
            return 412, "tag_precondition_failed"
        return scope.amend(self.key, tags=self.tags)


@dataclass
class Forget(ArtifactStep):
    def prepare(self, world, node):
        artifact = world.scope(self.scope_id).artifacts.get(self.key)
        self.revision = world.revision_numbers(self.scope_id, self.key)[-1]
        self.state_version = artifact.state_version if artifact else 0

    def run(self, node):
        artifact = self.key._asdict() | {"revision": self.revision}
        target = {"artifact": artifact, "state_version": self.state_version}
        body = {"scope_id": self.scope_id, "target": target, "state": "forgotten"}
        return outcome(
            node.request("POST", "/v1/atomic-memory/lifecycle", body), lambda body: body["changed"]
        )

    def apply_to(self, scope, artifact):
        if not scope.has_number(artifact.head, self.revision):
            return 409, "revision_conflict"
        if artifact.state_version != self.state_version:
            return 409, "atomic_memory_changed"
        if is_active := artifact.state == "active":
            scope.amend(self.key, state="forgotten", state_version=artifact.state_version + 1)
        return is_active


@dataclass
class Restore(ArtifactStep):
    """Brings a forgotten memory back, or the content of the revision that is `back` before the head."""

    back: int | None = None

    def prepare(self, world, node):
        numbers = world.revision_numbers(self.scope_id, self.key)
        self.revision = None if self.back is None else numbers[-1 - self.back % len(numbers)]

    def run(self, node):
        target = {"artifact_id": self.key.artifact_id} | (
            {"revision": self.revision} if self.revision else {}
        )
        response = node.request(
            "POST", "/v1/atomic-memory/restorations", {"scope_id": self.scope_id, "target": target}
        )
        return outcome(response, lambda body: body["restored"][0]["revision"])

    def apply_to(self, scope, artifact):
        is_forgotten, original = artifact.state != "active", artifact.head
        if self.revision:
            original = next((old for old in artifact.revisions if scope.has_number(old, self.revision)), None)
        if original is None:
            return NO_ARTIFACT
        if is_forgotten or self.revision:
            scope.revise(self.key, original.content, artifact.head.context)
            scope.change(self.key, state="active", state_version=artifact.state_version + is_forgotten)
        return scope.number(scope.artifacts[self.key].head)


@dataclass
class EraseArtifact(ArtifactStep):
    def run(self, node):
        return outcome(node.request("DELETE", self.path))

    def apply_to(self, scope, artifact):
        scope.erase_artifact(self.key)


@dataclass
class EraseScope(Step):
    def run(self, node):
        return outcome(node.request("DELETE", self.scope_path))

    def apply(self, scope):
        return scope.erase() if scope.exists else NO_SCOPE
