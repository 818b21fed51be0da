"""The memory routes, and the passing of time."""

from dataclasses import dataclass, field

from pytest import approx

from tests.stateful import model
from tests.stateful.clock import HOUR, later, rounded
from tests.stateful.model import CONTEXT, GIVEN, MEMORY, OWN_VECTORS, key_of, unit_vector
from tests.stateful.steps import NO_SCOPE, Step, outcome
from tests.stateful.writes import marker_of

WORDS_IN_A_LINE = 45  # so that each line of a long text is one passage
TIMES = "created", "updated", "expires"


@dataclass
class Fields:
    """What a write gives of one memory."""

    given: dict = field(default_factory=dict)
    words: list[str] | None = None
    is_long: bool = False
    repeats_text: bool = False
    expires_in: float | None = None
    """In hours. Never whole ones, so that the model can tell it from an expiry that a `ttl` gave."""

    def prepare(self, world, scope_id, id_):
        scope, self.body = world.scope(scope_id), dict(self.given)
        if self.expires_in is not None:
            self.body.pop("ttl", None)
            self.body["expires"] = later(scope.now, self.expires_in)
        if self.words:
            lines = [[word] * WORDS_IN_A_LINE for word in (self.words * 3)[:3]]
            text = "\n".join(map(" ".join, lines if self.is_long else [self.words]))
            known = self.repeats_text and scope.artifacts.get(key_of(id_))
            self.body["text"] = known.head.content["text"] if known else f"{text} {world.new_marker()}"
            if scope_id == OWN_VECTORS:
                self.body["vector"] = unit_vector(self.body["text"], GIVEN)


def write(scope, key, given, revives=False):
    """Any change makes a revision. None among the given fields clears one."""
    known = scope.artifacts.get(key)
    content, context = (known.head.content, known.head.context) if known else ({"kind": "note"}, {})
    content = content | {name: given[name] for name in ("kind", "text") if name in given}
    context = without_nulls(context | {name: given[name] for name in CONTEXT if name in given})
    facts = {name: given[name] for name in ("tags", "metadata", "expires") if name in given}
    if "ttl" in given:
        facts["expires"] = given["ttl"] and later(scope.now, given["ttl"] / HOUR)
    if revives and known and known.state != "active":
        facts |= {"state": "active", "state_version": known.state_version + 1}
    is_same = known and (content, context) == (known.head.content, known.head.context)
    if not is_same or known._replace(**facts) != known or given.get("ttl"):
        scope.revise(key, content, context)
        scope.change(key, **facts)


def without_nulls(values):
    return {name: value for name, value in values.items() if value is not None}


def seen(memory):
    """Of an answer's memory, what `view` gives."""
    names = "id", "text", "kind", "tags", "metadata", "revision", *CONTEXT
    return {name: memory[name] for name in names} | {name: rounded(memory[name]) for name in TIMES}


def view(scope, key):
    memory = scope.artifacts[key]
    time = memory.head.context.get("time")
    return model.fields_of(key, memory) | {"time": time, "revision": scope.number(memory.head)}


@dataclass
class MemoryStep(Step):
    def post(self, node, route, **body):
        return node.request("POST", f"{self.scope_path}/memories{route}", body)


@dataclass
class Add(MemoryStep):
    memories: dict[str, Fields]

    def prepare(self, world, node):
        for id_, fields in self.memories.items():
            fields.prepare(world, self.scope_id, id_)

    def run(self, node):
        memories = [{"id": id_} | fields.body for id_, fields in self.memories.items()]
        return outcome(self.post(node, "", memories=memories), lambda body: body["ids"])

    def attempt(self, scope):
        for id_, fields in self.memories.items():
            scope.mention(key_of(id_), marker_of(fields.body))

    def apply(self, scope):
        for id_, fields in self.memories.items():
            write(scope, key_of(id_), without_nulls(fields.body), revives=True)
        return list(self.memories)


@dataclass
class Delete(MemoryStep):
    selection: dict
    """`ids` or `where`."""

    def run(self, node):
        return outcome(self.post(node, "/delete", **self.selection), lambda body: body["count"])

    def apply(self, scope):
        for key in (keys := scope.selected(**self.selection)):
            scope.erase_artifact(key)
        return len(keys)


@dataclass
class Update(MemoryStep):
    selection: dict
    fields: Fields
    """With a text only for one id, since each text has a word of its own."""
    back: int | None = None
    """With one id: `if_revision` is this far before the head's."""

    def prepare(self, world, node):
        self.id, self.if_revision = next(iter(self.selection.get("ids", ())), None), None
        self.fields.prepare(world, self.scope_id, self.id)
        if self.back is not None:
            self.if_revision = max(1, world.revision_numbers(self.scope_id, key_of(self.id))[-1] - self.back)

    def run(self, node):
        body = self.selection | {"set": self.fields.body, "if_revision": self.if_revision}
        return outcome(self.post(node, "/update", **body), lambda body: body["count"])

    def attempt(self, scope):
        if "text" in self.fields.body and key_of(self.id) in scope.artifacts:
            scope.mention(key_of(self.id), marker_of(self.fields.body))

    def apply(self, scope):
        keys = scope.selected(**self.selection)
        if self.if_revision and not (
            keys and scope.has_number(scope.artifacts[keys[0]].head, self.if_revision)
        ):
            return 409, "revision_conflict"
        for key in keys:
            metadata = scope.artifacts[key].metadata | self.fields.body.get("metadata", {})
            write(scope, key, self.fields.body | {"metadata": without_nulls(metadata)})
        return len(keys)


@dataclass
class Browse(MemoryStep):
    """The list route, page by page."""

    selection: dict = field(default_factory=dict)
    order: str = "-time"
    limit: int = 100

    def run(self, node):
        items, counts, cursor = [], set(), None
        while cursor or not counts:
            response = self.post(
                node, "/list", **self.selection, order=self.order, limit=self.limit, cursor=cursor
            )
            if response.status != 200:
                return outcome(response)
            items += response.body["items"]
            counts.add(response.body["count"])
            cursor = response.body["next_cursor"]
            assert len(response.body["items"]) <= self.limit and len(items) <= max(counts)
        assert counts == {len(items)}
        return list(map(seen, items))

    def apply(self, scope):
        """By id, each memory and the value that orders it. The model leaves ties open."""
        memories = {
            key: model.fields_of(key, scope.artifacts[key])
            for key in scope.selected(**self.selection)
            if scope.artifacts[key].state == "active" or "ids" in self.selection
        }
        name = self.order.removeprefix("-")
        return {fields["id"]: (view(scope, key), fields[name]) for key, fields in memories.items()}

    def agrees(self, answer, expected):
        if not isinstance(answer, list) or sorted(memory["id"] for memory in answer) != sorted(expected):
            return False
        views, values = ([expected[memory["id"]][part] for memory in answer] for part in (0, 1))
        present = sorted((value for value in values if value is not None), reverse=self.order[0] == "-")
        return answer == views and values[: len(present)] == present


@dataclass
class Find(MemoryStep):
    """The search route. The limit leaves nothing out."""

    query: str
    mode: str = "hybrid"
    where: dict | None = None
    also: tuple[str, ...] = ()
    profile: str = "classic"
    """The model ranks as `classic` does. Another profile may return any memory that passes."""

    def concerns(self, scope_id):
        return scope_id in (self.scope_id, *self.also)

    @property
    def is_alone(self):
        return {*self.also} <= {self.scope_id}

    def mode_in(self, scope_id):
        """Among several scopes the mode is `auto`, and the query has no vector of its own."""
        return (
            self.mode
            if self.is_alone or self.mode == "text"
            else "text"
            if scope_id == OWN_VECTORS
            else "hybrid"
        )

    def run(self, node):
        def read(body):
            assert "text-fallback" not in body["went_without"]
            hits = {}
            for hit in body["results"]:
                channels = hit["explain"]["channels"].items()
                scores = {name: channel["raw"] for name, channel in channels if channel["rank"] is not None}
                hits[hit["scope"], hit["id"]] = seen(hit), scores
            scores = [hit["score"] for hit in body["results"]]
            assert scores == sorted(scores, reverse=True) and len(hits) == len(scores)
            assert all(self.concerns(scope_id) for scope_id, _ in hits)
            return hits

        body = {"query": self.query, "where": self.where, "also": self.also, "profile": self.profile}
        body["mode"] = self.mode if self.is_alone or self.mode == "text" else "auto"
        if self.is_alone and self.scope_id == OWN_VECTORS:
            body["vector"] = unit_vector(self.query, GIVEN)
        return outcome(self.post(node, "/search", **body, limit=100, explain=True), read)

    def apply(self, scope):
        keys = [key for key in scope.selected(where=self.where) if scope.artifacts[key].state == "active"]
        found = model.search(scope, MEMORY, self.query, self.mode_in(scope.scope_id), {})
        return scope.scope_id, {
            model.id_of(key): (view(scope, key), found.get(key.artifact_id, {})) for key in keys
        }

    def agrees(self, answer, expected):
        if not isinstance(answer, dict):
            return False
        scope_id, passing = expected
        hits = {id_: hit for (its_scope, id_), hit in answer.items() if its_scope == scope_id}
        if not all(id_ in passing and memory == passing[id_][0] for id_, (memory, _) in hits.items()):
            return False
        # Several scopes pool their statistics, and the model sees one at a time. That leaves the channels.
        comparable = (lambda scores: approx(scores, abs=1e-4)) if self.is_alone else dict.keys
        wanted = {id_: comparable(scores) for id_, (_, scores) in passing.items() if scores}
        found = {id_: scores if self.is_alone else scores.keys() for id_, (_, scores) in hits.items()}
        return self.profile != "classic" or found == wanted


@dataclass
class SetDefaultTtl(Step):
    ttl: int | None

    def run(self, node):
        return outcome(node.request("PUT", f"{self.scope_path}/settings", {"ttl": self.ttl}))

    def attempt(self, scope):
        if self.ttl:
            scope.erased_words -= {self.scope_id}

    def apply(self, scope):
        if not (scope.exists or self.ttl):
            return NO_SCOPE
        scope.exists, scope.ttl = True, self.ttl
        return None


@dataclass
class Wait(Step):
    """Only between steps: a request may act by the time at which it began."""

    scope_id: None = None
    hours: int = 1

    def prepare(self, world, node):
        self.clock = world.lab.clock

    def run(self, node):
        self.clock.hours += self.hours

    def apply(self, scope):
        scope.now = later(scope.now, self.hours)
