"""What a scope should hold, in plain dictionaries, and a slow obvious way to search it."""

import math
import operator
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest.mock import ANY

from schemas.fields import artifact_id_of, format_time
from tests.mock_models import vector_of
from tests.stateful.clock import HOUR, START, later

MEMORY, TOPIC = "atomic-memory", "topic-memory"
WIDTHS = {"old": 16, "new": 24}
"""Of the embedding models. The first is the default."""
STEMS = {"apples": "apple", "gardens": "garden", "deployed": "deploy"}
WORDS = sorted({*STEMS, *STEMS.values(), "ledger"})
CONTEXT = "thread", "position", "author", "time"
URL = "https://wiki.example/差旅 政策"
"""A memory's id that is not an artifact's."""
OWN_VECTORS = "scope-own"
"""The scope whose memories come with vectors, which the model `GIVEN` makes of their whole texts."""
GIVEN, GIVEN_WIDTH = "given", 12


class Key(NamedTuple):
    family: str
    artifact_id: str


def key_of(memory_id):
    return Key(MEMORY, artifact_id_of(memory_id))


def id_of(key):
    return URL if key == key_of(URL) else key.artifact_id


class Revision(NamedTuple):
    ordinal: int
    """Counted from 1 in each incarnation of the scope."""
    content: dict
    context: dict
    """What was given of it."""
    has_vectors: bool


class Artifact(NamedTuple):
    revisions: tuple[Revision, ...]
    tags: list[str]
    metadata: dict
    created: str
    updated: str
    text_changed: str
    expires: str | None
    state: str = "active"
    state_version: int = 0

    @property
    def head(self):
        return self.revisions[-1]


@dataclass
class Scope:
    scope_id: str
    exists: bool = False
    analyzer: str = "standard"
    model: str = "old"
    ttl: int | None = None
    now: str = format_time(START)
    artifacts: dict[Key, Artifact] = field(default_factory=dict)
    ordinals: dict[Key, int] = field(default_factory=dict)
    """The last of each id, erased or not."""
    offset: int | None = 0
    """From ordinals to revision numbers. After the scope's erasure the store picks it, and it is None until seen."""
    least_offset: int = 0
    markers: frozenset[tuple[Key, str]] = frozenset()
    """Each text has a word of its own. These may be in the store's bytes."""
    erased_words: frozenset[str] = frozenset()
    """These must be gone from the bytes after a purge."""

    def copy(self):
        return Scope(**vars(self) | {"artifacts": dict(self.artifacts), "ordinals": dict(self.ordinals)})

    def number(self, revision):
        return ANY if self.offset is None else self.offset + revision.ordinal

    def has_number(self, revision, number):
        return self.offset is not None and self.number(revision) == number

    def revise(self, key, content, context, has_vectors=True):
        self.exists = True
        self.ordinals[key] = self.ordinals.get(key, 0) + 1
        expires = later(self.now, self.ttl / HOUR) if self.ttl and key.family == MEMORY else None
        artifact = self.artifacts.get(key, Artifact((), [], {}, self.now, self.now, self.now, expires))
        if artifact.revisions and _texts(artifact.head.content) == _texts(content):
            has_vectors |= artifact.head.has_vectors
        else:
            artifact = artifact._replace(text_changed=self.now)
        revision = Revision(self.ordinals[key], content, context, has_vectors)
        self.artifacts[key] = artifact._replace(revisions=(*artifact.revisions, revision), updated=self.now)

    def change(self, key, **fields):
        self.artifacts[key] = self.artifacts[key]._replace(**fields)

    def amend(self, key, **fields):
        """A change without a revision."""
        if self.artifacts[key]._replace(**fields) != self.artifacts[key]:
            self.change(key, **fields, updated=self.now)

    def mention(self, key, marker):
        """Even a write that does not land may leave its text in a file."""
        self.markers |= {(key, marker)}
        self.erased_words -= {marker, self.scope_id}

    def erase_artifact(self, key):
        del self.artifacts[key]
        erased = {pair for pair in self.markers if pair[0] == key}
        self.markers -= erased
        self.erased_words |= {marker for _, marker in erased}

    def erase(self):
        highest = (self.offset or self.least_offset) + max(self.ordinals.values(), default=0)
        words = self.erased_words | {self.scope_id} | {marker for _, marker in self.markers}
        empty = Scope(self.scope_id, now=self.now, offset=None, least_offset=highest, erased_words=words)
        vars(self).update(vars(empty))

    def expire(self):
        """No answer may show whether the store has erased them yet."""
        for key, artifact in list(self.artifacts.items()):
            if artifact.expires and artifact.expires <= self.now:
                self.erase_artifact(key)

    def selected(self, ids=None, where=None):
        """The keys of those memories, in any state."""
        return [
            key
            for key, artifact in self.artifacts.items()
            if key.family == MEMORY
            and (ids is None or id_of(key) in ids)
            and holds(where or {}, fields_of(key, artifact))
        ]

    def of_family(self, family):
        return {
            key.artifact_id: self.artifacts[key] for key in sorted(self.artifacts) if key.family == family
        }


def _texts(content):
    return {name: text for name, text in content.items() if name != "kind"}


def time_of(artifact):
    return artifact.head.context.get("time", artifact.text_changed)


def fields_of(key, memory):
    """As a filter sees them."""
    context = {name: memory.head.context.get(name) for name in CONTEXT} | {"time": time_of(memory)}
    facts = {name: getattr(memory, name) for name in ("tags", "metadata", "created", "updated", "expires")}
    return {"id": id_of(key)} | memory.head.content | context | facts


def holds(where, fields):
    """Whether a memory passes a filter of the memory routes."""

    def part(name, test):
        if name == "$not":
            return not holds(test, fields)
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(holds(inner, fields) for inner in test)
        name, _, key = name.partition(".")
        value = fields[name].get(key) if key else fields[name]
        values = value if isinstance(value, list) else [] if value is None else [value]
        tests = test if isinstance(test, dict) else {"$eq": test}
        return all(_compares(values, how, wanted) for how, wanted in tests.items())

    return all(part(name, test) for name, test in where.items())


def _compares(values, how, wanted):
    if how == "$exists":
        return bool(values) == wanted
    if how in ("$eq", "$ne", "$in", "$nin"):
        is_among = any(value in (wanted if isinstance(wanted, list) else [wanted]) for value in values)
        return is_among == (how in ("$eq", "$in"))
    compare = {"$gte": operator.ge, "$lt": operator.lt}[how]  # the two that a rounded time leaves right
    return any(type(value) is type(wanted) and compare(value, wanted) for value in values)


def passes(artifact, filters):
    tags, context = set(filters.get("tags", ())), artifact.head.context
    has_tags = tags & {*artifact.tags} if filters.get("tag_match") == "any" else tags <= {*artifact.tags}
    checks = {
        "tags": lambda _: has_tags,
        "tag_match": lambda _: True,
        "kind": lambda kind: artifact.head.content["kind"] == kind,
        "thread": lambda thread: context.get("thread") == thread,
        "since": lambda time: time_of(artifact) >= time,
        "until": lambda time: time_of(artifact) < time,
    }
    return all(checks[name](value) for name, value in filters.items())


LEXICAL_CHANNELS = {
    MEMORY: {"text": "{kind} {text}"},
    TOPIC: {"topic_fts": "{title} {summary}", "detail_fts": "{detail}"},
}
VECTOR_CHANNELS = {
    MEMORY: {"vector": "{text}"},
    TOPIC: {"topic_vector": "{title} {summary}", "detail_vector": "{detail}"},
}


def search(scope, family, query, mode, filters):
    """By artifact id, the score of each channel that admits it: BM25, or the cosine."""
    active = {
        id_: artifact for id_, artifact in scope.of_family(family).items() if artifact.state == "active"
    }
    heads = {id_: artifact.head for id_, artifact in active.items()}
    channels = {}
    if mode != "vector":
        for name, layout in LEXICAL_CHANNELS[family].items():
            texts = {id_: _passages(layout, head.content) for id_, head in heads.items()}
            channels[name] = _bm25(query, texts, scope.analyzer, family)
    if mode != "text":
        for name, layout in VECTOR_CHANNELS[family].items():
            texts = {id_: _passages(layout, head.content) for id_, head in heads.items() if head.has_vectors}
            if scope.scope_id == OWN_VECTORS:
                channels[name] = _cosines(query, {id_: own[:1] for id_, own in texts.items()}, GIVEN)
            else:
                channels[name] = _cosines(query, {id_: own[1:] for id_, own in texts.items()}, scope.model)
    found = {
        id_: {name: scores[id_] for name, scores in channels.items() if id_ in scores}
        for id_, artifact in active.items()
        if passes(artifact, filters)
    }
    return {id_: scores for id_, scores in found.items() if scores}


def _passages(layout, content):
    """The whole text, and then each of its lines."""
    lines = content.get("text", "").split("\n")
    return [layout.format(**content), *(layout.format(**content | {"text": line}) for line in lines)]


def _bm25(query, texts, analyzer, family, k1=1.2, b=0.75):
    def tokens(text):
        return [STEMS.get(word, word) if analyzer == "standard" else word for word in text.split()]

    documents, terms, scores = {id_: tokens(own[0]) for id_, own in texts.items()}, tokens(query), {}
    # A memory's default kind takes room, but is no search term. No memory's text has that word.
    searched = [term for term in terms if term != "note" or family != MEMORY]
    for id_, document in ((id_, tokens(text)) for id_, own in texts.items() for text in own):
        if len(held := [term for term in searched if term in document]) < (1 if len(terms) <= 2 else 2):
            continue
        damping = k1 * (1 - b + b * len(document) * len(documents) / sum(map(len, documents.values())))
        score = 0
        for term in held:
            holders, count = sum(term in other for other in documents.values()), document.count(term)
            idf = math.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
            score += idf * count / (count + damping)
        scores[id_] = max(score, scores.get(id_, 0))
    return scores


def unit_vector(text, model):
    vector = vector_of(text, model, WIDTHS.get(model, GIVEN_WIDTH))
    length = math.hypot(*vector)
    return [number / length for number in vector]


def _cosines(query, texts, model, least=0.3):
    towards = unit_vector(query, model)
    cosines = {
        id_: max(sum(a * b for a, b in zip(towards, unit_vector(text, model), strict=True)) for text in own)
        for id_, own in texts.items()
    }
    return {id_: cosine for id_, cosine in cosines.items() if cosine >= least}
