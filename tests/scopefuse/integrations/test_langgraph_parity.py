"""Random operations give the same items as in LangGraph's `InMemoryStore`.

Two differences are meant, and `tidied` removes them from the reference. It goes through namespaces in the order of
their first use, where ours are sorted. And it lists a namespace that was emptied or only read.
"""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest
from langgraph.store.base import GetOp, Item, ListNamespacesOp, MatchCondition, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from scopefuse import AsyncClient, Client
from scopefuse.integrations.langgraph import ScopefuseStore, walking
from tests.support import on_a_port

EVERYTHING = 10**6
LABELS = ["users", "a", "a-1", "a b", "A", "a/b@c.d", "记忆", "长" * 170, "长" * 170 + "a", "x" * 300]
KEYS = ["k", "K", "k ", "é", "e\u0301", "a/b", "", "键" * 600]
NUMBERS = [0, 1, 1.0, 2.5, -3, 10, "9", True, False, 2**63 + 1]
SCALARS = [*NUMBERS, None, "", "tea", " tea", "2026-01-02"]
FIELDS = ["a", "b", "a.b", "", "c\\"]
OPERATORS = ["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]


class Randomly(random.Random):
    def some(self, make, most, fewest=0):
        return [make() for _ in range(self.randint(fewest, most))]

    def field(self, depth=2):
        match self.randrange(6) if depth else None:
            case 0:
                return self.some(lambda: self.field(depth - 1), 2)
            case 1:
                return dict(self.some(lambda: (self.choice(FIELDS), self.field(depth - 1)), 2))
        return self.choice(SCALARS)

    def value(self):
        return dict(self.some(lambda: (self.choice(FIELDS), self.field()), 4)) | {"n": self.choice(NUMBERS)}

    def filter_for(self, field, operators):
        """Near to that field, so that many match."""
        if self.random() < 0.4:
            return {self.choice(operators): self.choice([field, self.field()])}
        if isinstance(field, dict):
            return {k: self.filter_for(v, operators) for k, v in field.items() if self.random() < 0.7}
        return [self.filter_for(each, operators) for each in field] if isinstance(field, list) else field

    def op(self, places):
        namespace, key = self.choice(places)
        bounds = self.choice([0, 1, 3, 10, 200]), self.choice([0, 0, 1, 4])
        prefix = namespace[: self.randint(0, 3)]
        filter_ = self.choice(
            [
                None,
                {"n": {self.choice(OPERATORS): self.choice(NUMBERS[:-1])}},
                {self.choice(FIELDS): self.filter_for(self.field(), OPERATORS[:2])},
            ]
        )
        pattern = tuple(self.choice([label, label, "*"]) for label in namespace)
        ends = [MatchCondition("prefix", pattern[: len(prefix)]), MatchCondition("suffix", pattern[-2:])]
        return self.choices(
            [
                PutOp(namespace, key, self.value(), self.choice([None, False, ["a"]])),
                PutOp(namespace, key, None),
                GetOp(namespace, key),
                SearchOp(prefix, filter_, *bounds),
                SearchOp(prefix, filter_, EVERYTHING, query=self.choice(["tea", "记忆", "?"])),
                ListNamespacesOp(
                    self.sample(ends, self.randint(0, 2)), self.choice([None, 0, 1, 2]), *bounds
                ),
            ],
            [4, 2, 3, 3, 1, 3],
        )[0]


def tidied(reference):
    items = sorted(reference.search((), limit=EVERYTHING), key=lambda item: item.namespace)
    (tidy := InMemoryStore()).batch(PutOp(item.namespace, item.key, item.value) for item in items)
    return tidy


def plain(op, result):
    """Without times and scores. The reference has no ranking."""
    if isinstance(result, Item):
        return result.namespace, result.key, repr(result.value)
    if isinstance(op, SearchOp):
        return (sorted if op.query else list)(plain(None, item) for item in result)
    return result


def compare(url, seed, batches, is_async):
    randomly, reference, counts = Randomly(seed), InMemoryStore(), Counter()
    labels = randomly.sample(LABELS, 5)
    namespaces = [tuple(randomly.some(lambda: randomly.choice(labels), 3, 1)) for _ in range(12)]
    places = [(namespace, key) for namespace in namespaces for key in randomly.sample(KEYS, 3)]
    with asyncio.Runner() as runner:
        client = AsyncClient(url) if is_async else Client(url)
        store = ScopefuseStore(client, name=f"parity-{seed}")
        for _ in range(batches):
            ops = randomly.some(lambda: randomly.op(places), 5, 1)
            ops += [ops[0]._replace(value=randomly.value())] if isinstance(ops[0], PutOp) else []
            ops.sort(key=lambda op: isinstance(op, GetOp))  # last, or the reference would list its namespace
            expected = (reference := tidied(reference)).batch(ops)
            results = runner.run(store.abatch(ops)) if is_async else store.batch(ops)
            for op, ours, theirs in zip(ops, results, expected, strict=True):
                assert plain(op, ours) == plain(op, theirs), op
                counts.update([type(op).__name__, *([f"{type(op).__name__} found"] if ours else [])])
        runner.run(client.aclose()) if is_async else client.close()
    print(dict(counts))
    assert len(counts) == 7, "each kind of read must have found something"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with on_a_port(tmp_path_factory.mktemp("store")) as api:
        yield api.url


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 12))])
def test_batches(url, seed, monkeypatch):
    monkeypatch.setattr(walking, "FIRST_STEP", 1 + seed % 3)  # so that a walk takes several steps
    compare(url, seed, 30 if seed < 2 else 80, is_async=seed % 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_batches_on_a_cluster(server, is_async):
    compare(server[1].url, 100 + is_async, 15, is_async)


def test_filters_wherever_the_reference_has_an_answer(url):
    """It raises an error if a value has no order, so it is asked about each item alone."""
    randomly, matches = Randomly(0), 0
    values = {str(key): randomly.value() for key in range(40)}
    references = {key: InMemoryStore() for key in values}
    with Client(url) as client:
        store = ScopefuseStore(client)
        store.batch(puts := [PutOp(("filters",), key, value) for key, value in values.items()])
        for put in puts:
            references[put.key].batch([put])
        for _ in range(150):
            name, field = randomly.choice(list(randomly.choice(puts).value.items()))
            filter_ = {name: randomly.filter_for(field, OPERATORS)}
            found = {item.key for item in store.search(("filters",), filter=filter_, limit=40)}
            for key, reference in references.items():
                with suppress(TypeError, ValueError):
                    assert (key in found) == bool(reference.search((), filter=filter_)), (
                        filter_,
                        values[key],
                    )
                    matches += key in found
    assert matches > 500


def test_texts_have_an_order_and_a_missing_field_has_none(url):
    with Client(url) as client:
        store = ScopefuseStore(client)
        for key, value in {"old": {"day": "2025-12-31"}, "new": {"day": "2026-01-02"}, "none": {}}.items():
            store.put(("days",), key, value)
        assert [item.key for item in store.search(("days",), filter={"day": {"$gte": "2026-01-01"}})] == [
            "new"
        ]
        assert store.search(("days",), filter={"day": {"$lt": 5}}) == []
