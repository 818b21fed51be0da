"""What a scope should hold, in plain dictionaries, and a slow obvious way to search it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest.mock import ANY

from tests.mock_models import vector_of

MEMORY, TOPIC = "atomic-memory", "topic-memory"
WIDTHS = {"old": 16, "new": 24}
"""Of the embedding models. The first is the default."""
STEMS = {"apples": "apple", "gardens": "garden", "deployed": "deploy"}
WORDS = sorted({*STEMS, *STEMS.values(), "ledger"})


class Key(NamedTuple):
    family: str
    artifact_id: str


class Revision(NamedTuple):
    ordinal: int
    """Counted from 1 in each incarnation of the scope."""
    content: dict
    context: dict
    has_vectors: bool


class Artifact(NamedTuple):
    revisions: tuple[Revision, ...]
    tags: list[str]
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
        revision = Revision(self.ordinals[key], content, context, has_vectors)
        artifact = self.artifacts.get(key, Artifact((), []))
        self.artifacts[key] = artifact._replace(revisions=(*artifact.revisions, revision))

    def change(self, key, **fields):
        self.artifacts[key] = self.artifacts[key]._replace(**fields)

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
        vars(self).update(vars(Scope(self.scope_id, offset=None, least_offset=highest, erased_words=words)))

    def of_family(self, family):
        return {
            key.artifact_id: self.artifacts[key] for key in sorted(self.artifacts) if key.family == family
        }


def passes(artifact, filters):
    tags, context = set(filters.get("tags", ())), artifact.head.context
    has_tags = tags & {*artifact.tags} if filters.get("tag_match") == "any" else tags <= {*artifact.tags}
    checks = {
        "tags": lambda _: has_tags,
        "tag_match": lambda _: True,
        "kind": lambda kind: artifact.head.content["kind"] == kind,
        "thread": lambda thread: context["thread"] == thread,
        "since": lambda time: context["time"] >= time,
        "until": lambda time: context["time"] < time,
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
            texts = {id_: layout.format(**head.content) for id_, head in heads.items()}
            channels[name] = _bm25(query, texts, scope.analyzer)
    if mode != "text":
        for name, layout in VECTOR_CHANNELS[family].items():
            texts = {id_: layout.format(**head.content) for id_, head in heads.items() if head.has_vectors}
            channels[name] = _cosines(query, texts, scope.model)
    found = {
        id_: {name: scores[id_] for name, scores in channels.items() if id_ in scores}
        for id_, artifact in active.items()
        if passes(artifact, filters)
    }
    return {id_: scores for id_, scores in found.items() if scores}


def _bm25(query, texts, analyzer, k1=1.2, b=0.75):
    def tokens(text):
        return [STEMS.get(word, word) if analyzer == "standard" else word for word in text.split()]

    documents, terms, scores = {id_: tokens(text) for id_, text in texts.items()}, tokens(query), {}
    for id_, document in documents.items():
        if len(held := [term for term in terms if term in document]) < (1 if len(terms) <= 2 else 2):
            continue
        damping = k1 * (1 - b + b * len(document) * len(documents) / sum(map(len, documents.values())))
        scores[id_] = 0
        for term in held:
            holders, count = sum(term in other for other in documents.values()), document.count(term)
            idf = math.log(1 + (len(documents) - holders + 0.5) / (holders + 0.5))
            scores[id_] += idf * count / (count + damping)
    return scores


def unit_vector(text, model):
    vector = vector_of(text, model, WIDTHS[model])
    length = math.hypot(*vector)
    return [number / length for number in vector]


def _cosines(query, texts, model, least=0.3):
    towards = unit_vector(query, model)
    cosines = {
        id_: sum(a * b for a, b in zip(towards, unit_vector(text, model), strict=True))
        for id_, text in texts.items()
    }
    return {id_: cosine for id_, cosine in cosines.items() if cosine >= least}
