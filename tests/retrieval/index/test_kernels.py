"""The kernels against NumPy on whole matrices, and compiled against interpreted."""

import copy
import json
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cluster.channels.events import _may_hold_other_scripts
from retrieval.analysis.base import QUESTION_TOKEN, AnalyzedQuery, Variant, Word
from retrieval.index import passage_index, sweep, text_match
from retrieval.index.hashing import Numbering, Strings, siphash
from retrieval.index.leaders import near_the_top
from retrieval.index.lexical import LexicalIndex
from retrieval.index.vectors import VectorIndex
from retrieval.kernels import KERNELS
from retrieval.query import ChannelQuery
from schemas.families import ATOMIC
from tests.retrieval.support import events_of

TOKENS = [*"abcdef", QUESTION_TOKEN]
WINDOW = ((-1, 0.5), (-2, 0.25), (-3, 0.125), (1, 0.3), (4, 0.06))
QUERY = ChannelQuery(
    "Ada", None, 100, 0, 1, -1, WINDOW, WINDOW, True, wants_distribution=True, wants_signals=True
)
TEXT, VECTOR = ATOMIC.channels
MOST_LENDERS = 6


class Record(NamedTuple):
    passages: list
    thread: str | None
    position: int
    is_eligible: bool


passages = st.lists(st.lists(st.sampled_from(TOKENS), min_size=1, max_size=4), min_size=1, max_size=2)
threads = st.sampled_from(["one", "one", "two", None])
records = st.builds(Record, passages, threads, st.integers(0, 9), st.sampled_from([True, True, True, False]))
scopes = st.lists(records, min_size=2, max_size=24).filter(lambda scope: any(r.is_eligible for r in scope))
forms = st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=2, unique=True).map(tuple)
variants = st.lists(st.builds(Variant, forms, st.sampled_from([0.2, 0.6, 0.9])), max_size=2).map(tuple)
words = st.builds(Word, st.just("word"), st.lists(forms, min_size=1, max_size=2).map(tuple), variants)
queries = st.lists(words, min_size=1, max_size=3).map(
    lambda own: AnalyzedQuery(
        tuple(own), {token: 1.0 for word in own for form in word.forms for token in form}
    )
)


def vector_of(tokens):
    vector = np.array([tokens.count(token) for token in TOKENS], np.float32) + 0.1
    return vector / np.linalg.norm(vector)


def indexes_of(scope):
    """Written in pieces, so that some postings are settled and some recent."""
    text, vectors = LexicalIndex(), VectorIndex(len(TOKENS))
    for start, end in ((0, len(scope) - 1), (len(scope) - 1, len(scope))):
        rows, own = [], [passage for record in scope[start:end] for passage in record.passages]
        for number, record in enumerate(scope[start:end], start):
            context = {"position": record.position, "author": "Ada", "thread": record.thread}
            rows.append((1, f"{number:02}", 1, record.is_eligible, json.dumps(context)))
        counts = np.array([len(record.passages) for record in scope[start:end]])
        text.extend(events_of(rows), counts, pa.array(map(" ".join, own), pa.large_string()))
        vectors.extend(events_of(rows), counts, np.array(list(map(vector_of, own))))
    return text, vectors


class Matrices:
    """A scope's eligible records, with a row for each passage."""

    def __init__(self, scope):
        heads = [record for record in scope if record.is_eligible]
        self.passages = [passage for record in heads for passage in record.passages]
        self.owners = np.repeat(np.arange(len(heads)), [len(record.passages) for record in heads])
        self.is_main = np.diff(self.owners, prepend=-1) > 0
        threads = np.array([record.thread or str(n) for n, record in enumerate(heads)])
        places = np.lexsort(([record.position for record in heads], threads)).argsort()[self.owners]
        self.together = threads[self.owners, None] == threads[self.owners]
        # Whether the column's passage lends to the row's, from that offset.
        self.lends = {o: self.together & self.is_main & (places - places[:, None] == o) for o, _ in WINDOW}
        self.links = sum(weight * self.lends[offset] for offset, weight in WINDOW)

    def counts(self, token):
        return np.array([passage.count(token) for passage in self.passages])

    def by_head(self, values):
        return np.maximum.reduceat(np.asarray(values, float), self.is_main.nonzero()[0])

    def credits(self, word):
        ways = [*((form, 1) for form in word.forms), *word.variants]
        return np.max(
            [np.all([self.counts(t) for t in own], axis=0) * credit for own, credit in ways], axis=0
        )

    def idf(self, tokens):
        holders = min(np.count_nonzero(self.by_head(self.counts(token))) for token in tokens)
        return np.log1p((self.is_main.sum() + 0.5 - holders) / (holders + 0.5))

    def saturated(self, counts):
        lengths = np.array([len(own) - own.count(QUESTION_TOKEN) for own in self.passages])
        lengths = lengths + self.links @ lengths
        counts = counts + self.links @ counts * (np.count_nonzero(counts) <= MOST_LENDERS)
        return counts / (counts + 1.2 * (0.25 + 0.75 * lengths / (lengths[self.is_main].mean() or 1)))

    def bm25(self, query):
        scores = sum(self.idf([token]) * self.saturated(self.counts(token)) for token in query.weights)
        for word in query.words:
            idf = min(map(self.idf, [*word.forms, *(own for own, credit in word.variants if credit >= 0.5)]))
            scores = scores + idf * self.saturated(self.credits(word) ** 2 * (self.credits(word) < 1))
        return scores

    def held_at(self, word, *offsets):
        holds = self.credits(word) >= 0.5
        lent = holds * (holds.sum() <= MOST_LENDERS)
        return np.any([self.lends[offset] @ lent if offset else holds for offset in offsets], axis=0)

    def signals(self, query):
        size, at = self.is_main.sum(), self.held_at
        weights = np.array([min(map(self.idf, word.forms)) for word in query.words]) + np.log1p(
            20 / (size + 1)
        )
        shares = weights / min(weights.sum(), 4 * (np.log(2 * size + 2) + np.log1p(20 / (size + 1))))

        def summed(value_of):
            return shares @ np.array(list(map(value_of, query.words)))

        own, added = summed(self.credits), summed(lambda word: at(word, 0, -1) & ~at(word, -2, -3))
        signals = {
            "coverage": own,
            "nearby": own + summed(lambda word: at(word, *self.lends) & ~at(word, 0)),
            "fresh": own - summed(lambda word: at(word, 0) & at(word, -1, -2)),
            "follow_up": summed(lambda word: at(word, -2, -3)) * (added > 0),
        }
        matches = self.bm25(query) / sum(self.idf([token]) for token in query.weights)
        asks = self.by_head(self.counts(QUESTION_TOKEN))[self.owners] > 0
        further = {"thread": (self.together * matches).max(axis=1), "answers": self.lends[-1] @ asks}
        return {name: values.clip(0, 1) for name, values in signals.items()} | further


@pytest.fixture
def few_lenders(monkeypatch):
    monkeypatch.setattr(text_match, "FEWEST_COMMON", MOST_LENDERS)
    monkeypatch.setattr(text_match, "COMMON_SHARE", 0)


with_a_fixture = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@with_a_fixture
@given(scopes, queries)
def test_lexical_scores_admission_and_signals_agree_with_numpy(few_lenders, scope, query):
    ranking, expected = indexes_of(scope)[0].search(TEXT, query, QUERY, 1), Matrices(scope)
    found, scores = ranking.distribution, expected.by_head(expected.bm25(query))
    assert found.scores == pytest.approx(scores)
    assert (found.mean, found.deviation) == pytest.approx((scores.mean(), scores.std()), abs=1e-7)
    admitted = np.any([expected.held_at(word, 0, *expected.lends) for word in query.words], axis=0)
    assert sorted(found.positions) == expected.by_head(admitted).nonzero()[0].tolist()
    signals = expected.signals(query)
    assert len(found.measured.names) == (6 if expected.links.any() else 4)
    for name, values in found.measured.by_name().items():
        assert values == pytest.approx(expected.by_head(signals[name]), abs=1e-6), name


@given(scopes, st.lists(st.sampled_from(TOKENS), min_size=1))
def test_vector_scores_and_signals_agree_with_numpy(scope, tokens):
    found = indexes_of(scope)[1].search(VECTOR, vector := vector_of(tokens), QUERY._replace(centred=False), 1)
    expected = Matrices(scope)
    cosines = np.array(list(map(vector_of, expected.passages))) @ vector
    blended = (cosines + expected.links @ cosines) / (1 + expected.links.sum(axis=1))
    assert found.distribution.scores == pytest.approx(expected.by_head(blended), abs=1e-5)
    previous = expected.lends[-1] @ cosines
    signals = {"similarity": cosines, "previous": previous, "previous_similarity": previous}
    for name, values in found.distribution.measured.by_name().items():
        assert values == pytest.approx(expected.by_head(signals[name]), abs=1e-5), name


@with_a_fixture
@given(scopes, queries, queries, st.booleans(), st.data())
def test_a_second_call_lists_what_the_first_would_have(monkeypatch, scope, query, other, is_next, data):
    monkeypatch.setattr(passage_index, "MANY_PASSAGES", 0)  # a large index keeps its last search
    ids = [f"{number:02}" for number, record in enumerate(scope) if record.is_eligible]
    asked = data.draw(st.lists(st.sampled_from(ids), min_size=1, unique=True))
    columns = list(map(ids.index, asked))
    for index, channel, subject in zip(
        indexes_of(scope), ATOMIC.channels, (query, vector_of(["a"])), strict=True
    ):
        whole = index.search(channel, subject, QUERY, 1).distribution
        if channel is TEXT and not is_next:
            index.search(channel, other, QUERY, 1)
        some = index.search(channel, subject, QUERY._replace(distribution_ids=tuple(asked)), 1).distribution
        assert some.scores.tolist() == whole.scores[columns].tolist()
        assert some.measured.rows.tolist() == whole.measured.rows[:, columns].tolist()


def sweeping(monkeypatch, is_on):
    monkeypatch.setattr(text_match, "FEWEST_SWEPT", 0 if is_on else np.inf)
    monkeypatch.setattr(text_match, "LEAST_SHARE_SWEPT", 0)


@with_a_fixture
@given(scopes, queries, st.sampled_from([1, 1, 3, 150]), st.booleans())
def test_a_sweep_gives_the_very_scores_that_following_the_postings_does(
    monkeypatch, scope, query, copies, is_one_each
):
    scope = [record._replace(passages=record.passages[: 1 if is_one_each else 2]) for record in scope]
    index, _ = indexes_of(scope * copies)  # a thread of many copies crosses tiles
    monkeypatch.setattr(text_match, "FEWEST_COMMON", MOST_LENDERS * copies)
    scores = []
    for is_on in (False, True):
        sweeping(monkeypatch, is_on)
        scores.append(index.search(TEXT, query, QUERY, 1).distribution.scores.tolist())
    assert scores[0] == scores[1]


def test_a_posting_at_the_edge_of_a_tile_is_lent_across_it(monkeypatch):
    holders = {sweep.TILE * tile - 10 + tile for tile in range(1, 12)}
    scope = [Record([["a" if n in holders else "b"]], "one", n, True) for n in range(12 * sweep.TILE)]
    sweeping(monkeypatch, True)
    query = AnalyzedQuery((Word("a", (("a",),), ()),), {"a": 1.0})
    scores = indexes_of(scope)[0].search(TEXT, query, QUERY, 1).distribution.scores
    assert set(scores.nonzero()[0]) == {n - offset for n in holders for offset in (0, *dict(WINDOW))}


@with_a_fixture
@given(scopes, queries, st.integers(2, 3))
def test_admission_counts_the_words_that_are_held_or_lent(few_lenders, scope, query, needed):
    query, expected = query._replace(words=(query.words * 3)[:3]), Matrices(scope)
    found = indexes_of(scope)[0].search(TEXT, query, QUERY._replace(min_matched_terms=needed), 1)
    counts = np.sum([expected.held_at(word, 0, *expected.lends) for word in query.words], axis=0)
    assert sorted(found.distribution.positions) == (expected.by_head(counts) >= needed).nonzero()[0].tolist()


def test_a_compiled_kernel_gives_exactly_what_it_does_as_python(monkeypatch):
    def comparing(kernel, compiled):
        def run(*arguments):
            copies = copy.deepcopy(arguments)
            expected, result = kernel.interpret(*copies), compiled(*arguments)
            np.testing.assert_equal((result, arguments), (expected, copies), kernel.loop.__name__)
            compared.add(kernel)
            return result

        return run

    @settings(max_examples=25)
    @given(scopes, queries)
    def search(scope, query):
        text, vectors = indexes_of(scope)
        strict = QUERY._replace(min_matched_terms=2, priors=(("length", 1.0),))
        text.search(TEXT, query._replace(words=query.words * 3), strict, 1)
        for listed in (None, ("00", "01")):
            text.search(TEXT, query, QUERY._replace(distribution_ids=listed, depth=3), 1)
            vectors.search(VECTOR, vector_of(["a", "b"]), QUERY._replace(distribution_ids=listed), 1)

    compared = set()
    sweeping(monkeypatch, True)
    for kernel in KERNELS:
        assert kernel.run.signatures, "it is not compiled"
        monkeypatch.setattr(kernel, "run", comparing(kernel, kernel.run))
    search()
    _may_hold_other_scripts(*Strings.of(["plain", "café’s 😀", "文"]))
    assert [kernel.loop.__name__ for kernel in KERNELS if kernel not in compared] == []


def test_kernels_as_python_count_past_an_int16(monkeypatch):
    scope = [Record([["a"]], None, 0, True)] * 2**15 + [Record([[own]], "one", 0, True) for own in "bc"]
    query = AnalyzedQuery((Word("b", (("b",),), ()),), {"b": 1.0})
    index, _ = indexes_of(scope)
    for kernel in KERNELS:
        monkeypatch.setattr(kernel, "run", kernel.interpret)
    assert index.search(TEXT, query, QUERY, 1).artifact_ids == ["32768", "32769"]


@given(st.lists(st.integers(-3, 3)), st.integers(1, 8), st.integers(0, 2))
def test_the_highest_scores_are_kept_with_their_ties(numbers, count, reach):
    scores = np.array(numbers, float)
    expected = (scores >= np.sort(scores)[-count:].min(initial=9) - reach).nonzero()[0]
    assert near_the_top(np.arange(len(scores)), scores, count, float(reach))[0].tolist() == expected.tolist()


@given(st.lists(st.lists(st.integers(-40, 40).map(lambda n: n << 56 | n % 3))))
def test_hashes_are_numbered_as_they_first_come(batches):
    numbering, numbers = Numbering(), {}
    for hashes in batches:
        expected = [numbers.setdefault(own, len(numbers)) for own in hashes]
        assert numbering.add(np.array(hashes, np.int64)).tolist() == expected
    assert numbering.find(np.array([*numbers, 7], np.int64)).tolist() == [*numbers.values(), -1]


def test_the_hash_is_the_siphash_that_python_has():
    texts = ["abcdefghijklmnopqrstuvwxyz"[:length] for length in range(1, 27)]
    script = f"print([hash(text) for text in {texts}])"
    printed = subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": "0"})
    assert siphash(*Strings.of(texts), 0, 0).tolist() == json.loads(printed)


def test_a_count_is_not_capped():
    text, _ = indexes_of([Record([["a"] * 600], None, 0, True), Record([["a"] * 256], None, 0, True)])
    found, frequencies = text.postings.find(["a"], np.ones(2, np.bool_), text.documents.values)
    assert (found.counts.tolist(), frequencies.tolist()) == ([600, 256], [2])


def test_a_command_on_a_small_scope_does_not_load_numba(tmp_path):
    script = "import sys; from scopefuse.cli import main\ntry: main()\nfinally: print('numba' in sys.modules)"
    command, where = [sys.executable, "-c", script], ["--data", tmp_path / "store"]
    options = {"env": {**os.environ, "SCOPEFUSE_EMBEDDING": "none"}, "text": True}
    subprocess.check_output([*command, "add", "s", "Ada sits by the window", *where], **options)
    printed = subprocess.check_output([*command, "search", "s", "Where does Ada sit?", *where], **options)
    assert "by the window" in printed and printed.endswith("False\n")
