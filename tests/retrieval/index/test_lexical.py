import math
from types import SimpleNamespace

import bm25s
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.analysis import AnalyzedQuery, Word
from retrieval.filters.fields import FieldColumns
from retrieval.index.lexical import LexicalIndex, words_needed
from retrieval.query import ChannelQuery
from schemas.api.where import Comparison
from schemas.families import ATOMIC, TOPIC
from tests.retrieval.support import events_of

tokens = st.sampled_from("abcdefgh")
documents = st.lists(tokens, max_size=12)
queries = st.lists(tokens, min_size=1, max_size=6, unique=True)
writes = st.tuples(st.sampled_from("uvwxyz"), documents, st.booleans(), st.sampled_from(["fact", "note"]))


def add(index, seq, *rows):
    if not index.timeline.fields.columns:
        index.timeline.fields = FieldColumns([("kind",)])
    memories = [SimpleNamespace(content={"kind": kind}) for *_, live, kind in rows if live]
    events = events_of([(seq, id_, seq, live, "{}") for id_, _, live, _ in rows], memories)
    index.extend(
        events, np.ones(len(rows), int), pa.array([" ".join(row[1]) for row in rows], pa.large_string())
    )


def search(index, words, seq, kind=None, depth=1000, needed=1):
    query = AnalyzedQuery(tuple(Word(word, ((word,),)) for word in words), dict.fromkeys(words, 1.0))
    ranking = index.search(
        ATOMIC.channels[0],
        query,
        ChannelQuery("", kind and Comparison(("kind",), "$in", (kind,)), depth, 0, needed, 0),
        seq,
    )
    return dict(zip(ranking.artifact_ids, ranking.scores, strict=True))


def obvious_bm25(corpus, words, document):
    mean_length = sum(map(len, corpus)) / len(corpus)
    score = 0
    for word in set(words) & set(document):
        holders = sum(word in other for other in corpus)
        idf = math.log(1 + (len(corpus) - holders + 0.5) / (holders + 0.5))
        count = document.count(word)
        score += idf * count / (count + 1.2 * (1 - 0.75 + 0.75 * len(document) / mean_length))
    return score


@given(st.lists(writes, min_size=1, max_size=40), queries, st.sampled_from([None, "fact"]), st.integers(1, 3))
def test_every_pin_agrees_with_the_obvious_scorer(history, words, kind, needed):
    index = LexicalIndex()
    for seq, write in enumerate(history, 1):
        add(index, seq, write)
    heads = {}
    for seq, (id_, document, eligible, its_kind) in enumerate(history, 1):
        heads[id_] = document, eligible, its_kind
        corpus = [text for text, live, _ in heads.values() if live]
        expected = {
            name: obvious_bm25(corpus, words, text)
            for name, (text, live, has_kind) in heads.items()
            if live
            and kind in (None, has_kind)
            and len(set(words) & set(text)) >= (needed if len(words) > 2 else 1)
        }
        assert search(index, words, seq, kind, needed=needed) == pytest.approx(expected)


@given(st.lists(st.lists(tokens, min_size=1, max_size=30), min_size=1, max_size=30), queries)
def test_agrees_with_bm25s(corpus, words):
    index = LexicalIndex()
    add(index, 1, *((str(number), document, True, "note") for number, document in enumerate(corpus)))
    peer = bm25s.BM25(k1=1.2, b=0.75, method="lucene", dtype="float64")
    peer.index(corpus, show_progress=False)
    expected = {str(number): score for number, score in enumerate(peer.get_scores(words)) if score}
    assert search(index, words, 1) == pytest.approx(expected, rel=1e-6)


def test_small_additions_to_a_large_index_score_as_in_a_fresh_one():
    rows = [(f"{n:03}", list("abcdefgh"[n % 5 : n % 7 + 3]) * (n % 3 + 1), True, "note") for n in range(400)]
    fresh, grown = LexicalIndex(), LexicalIndex()
    add(fresh, 1, *rows)
    add(grown, 1, *rows[:300])
    for seq, row in enumerate(rows[300:], 2):
        add(grown, seq, row)
    assert list(search(grown, "adh", 101).items()) == list(search(fresh, "adh", 1).items())


def test_admission_comes_before_the_cut():
    index = LexicalIndex()
    rare_word_only = ("loud", ["a"] * 5, True, "note")
    add(index, 1, rare_word_only, *((f"both{n}", ["b", "c", "x", "x"], True, "note") for n in range(9)))
    assert list(search(index, "abc", 1, depth=1)) == ["loud"]
    assert list(search(index, "abc", 1, depth=1, needed=2)) == ["both0"]


def test_ties_at_the_cut_go_to_the_lowest_ids():
    index = LexicalIndex()
    add(index, 1, *((id_, ["a"], True, "note") for id_ in "zaZ9A"))
    assert list(search(index, "a", 1, depth=3)) == ["9", "A", "Z"]


@pytest.mark.parametrize(
    ("words", "coverage", "minimum", "needed"),
    [
        (2, 1, 5, 1),
        (3, 0.25, 2, 2),
        (8, 0.25, 2, 2),
        (9, 0.25, 2, 3),
        (13, 0.25, 2, 4),
        (3, 0, 4, 4),
        (100, 0.07, 1, 7),
    ],
)
def test_words_needed(words, coverage, minimum, needed):
    assert words_needed(words, coverage, minimum) == needed


def test_a_word_is_as_common_as_the_chunks_that_hold_it():
    index, passages = LexicalIndex(), ["title", *["a"] * 8, "title", "b", "title", "b"]
    events = events_of([(1, id_, 1, True, "{}") for id_ in "xyz"])
    index.extend(events, np.array([9, 2, 2]), pa.array(passages, pa.large_string()))
    query = AnalyzedQuery(tuple(Word(word, ((word,),)) for word in "ab"), dict.fromkeys("ab", 1.0))
    ranking = index.search(TOPIC.channels[2], query, ChannelQuery(""), 1)
    chunks = [[passage] for passage in passages if passage != "title"]
    assert ranking.artifact_ids == ["y", "z", "x"]
    assert ranking.scores == pytest.approx([obvious_bm25(chunks, "ab", [word]) for word in "bba"])
