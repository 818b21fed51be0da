"""Both indexes with neighbours, layers and centring, against slow and obvious scorers."""

import json
import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.analysis import AnalyzedQuery, Word
from retrieval.index.lexical import LexicalIndex
from retrieval.index.vectors import VectorIndex
from retrieval.query import ChannelQuery
from schemas.families import ATOMIC
from tests.retrieval.support import events_of

LETTERS = "abcdef"
WINDOW = ((-1, 0.5), (-2, 0.25), (1, 0.25), (2, 0.125))
QUERY = ChannelQuery("", None, 100, 0, 1, -1, WINDOW, WINDOW, centred=True, wants_distribution=True)
TEXT, VECTOR = ATOMIC.channels


class Write(NamedTuple):
    id: str
    passages: list
    eligible: bool
    thread: str | None
    position: int | None
    day: int


texts = st.lists(st.sampled_from(LETTERS), min_size=1, max_size=5)
writes = st.builds(
    Write,
    st.sampled_from("stuvwxyz"),
    st.lists(texts, min_size=1, max_size=3),
    st.sampled_from([True, True, True, False]),
    st.sampled_from(["one", "one", "two", None]),
    st.sampled_from([None, 0, 1, 256, 2**40]),
    st.integers(1, 3),
)
histories = st.lists(writes, min_size=1, max_size=20)
queries = st.lists(st.sampled_from(LETTERS), min_size=1, max_size=3, unique=True)


def vector_of(tokens):
    vector = np.array([tokens.count(letter) for letter in LETTERS], np.float32)
    return vector / np.linalg.norm(vector)


class Indexes:
    def __init__(self):
        self.lexical, self.vector = LexicalIndex(), VectorIndex(len(LETTERS))

    def add(self, seq, *writes):
        events = []
        for write in writes:
            context = {
                "thread": write.thread,
                "position": write.position,
                "time": f"1969-12-0{write.day}T00:00Z",
            }
            encoded = json.dumps({key: value for key, value in context.items() if value is not None})
            events.append((seq, write.id, seq, write.eligible, encoded))
        events = events_of(events)
        counts = np.array([len(write.passages) for write in writes], int)
        passages = [passage for write in writes for passage in write.passages]
        self.lexical.extend(events, counts, pa.array(map(" ".join, passages), pa.large_string()))
        self.vector.extend(events, counts, np.array(list(map(vector_of, passages))))
        return self

    def search(self, words, seq):
        query = AnalyzedQuery(tuple(Word(word, ((word,),)) for word in words), dict.fromkeys(words, 1.0))
        return (
            self.lexical.search(TEXT, query, QUERY, seq),
            self.vector.search(VECTOR, vector_of(words), QUERY, seq),
        )


def heads_after(history):
    """In the order of their last writes."""
    heads = {}
    for write in history:
        heads.pop(write.id, None)
        heads[write.id] = write
    return [head for head in heads.values() if head.eligible]


def neighbours(heads, head):
    thread = [other for other in heads if head.thread and other.thread == head.thread]
    thread.sort(key=lambda other: (math.inf if other.position is None else other.position, other.day))
    places = [(thread.index(head) + offset, weight) for offset, weight in WINDOW if thread]
    return [(thread[place].passages[0], weight) for place, weight in places if 0 <= place < len(thread)]


def obvious_bm25(heads, words):
    def counts(head, passage):
        total = Counter(passage)
        for other, weight in neighbours(heads, head):
            total.update({token: weight * count for token, count in Counter(other).items()})
        return total

    def score(held):
        mean_length = np.mean([counts(head, head.passages[0]).total() for head in heads])
        total = 0
        for word in words:
            holders = sum(any(word in passage for passage in head.passages) for head in heads)
            idf = math.log(1 + (len(heads) - holders + 0.5) / (holders + 0.5))
            total += idf * held[word] / (held[word] + 1.2 * (0.25 + 0.75 * held.total() / mean_length))
        return total

    best = {head.id: max(score(counts(head, passage)) for passage in head.passages) for head in heads}
    return {id_: score for id_, score in best.items() if score}


def obvious_cosines(heads, words):
    def centred(tokens):
        vector = vector_of(tokens) - np.mean([vector_of(head.passages[0]) for head in heads], axis=0)
        return vector / np.linalg.norm(vector) if np.linalg.norm(vector) > 1e-3 else 0 * vector

    def score(head, passage):
        texts, weights = zip((passage, 1), *neighbours(heads, head), strict=True)
        return np.average([centred(text) @ centred(words) for text in texts], weights=weights)

    return {head.id: max(score(head, passage) for passage in head.passages) for head in heads}


def scores_of(ranking):
    return dict(zip(ranking.artifact_ids, ranking.scores, strict=True))


@given(histories, queries)
def test_every_pin_agrees_with_the_obvious_scorers(history, words):
    indexes = Indexes()
    for seq, write in enumerate(history, 1):
        indexes.add(seq, write)
    for seq in range(1, len(history) + 1):
        heads = heads_after(history[:seq])
        lexical, vector = indexes.search(words, seq)
        assert scores_of(lexical) == pytest.approx(obvious_bm25(heads, words))
        assert scores_of(vector) == pytest.approx(obvious_cosines(heads, words), abs=1e-3)
        for ranking in (lexical, vector):
            assert list(ranking.ranks) == list(range(1, len(ranking.scores) + 1))
            assert [heads[place].id for place in ranking.distribution.positions] == list(ranking.artifact_ids)
            assert ranking.distribution.scores[ranking.distribution.positions].tolist() == list(
                ranking.scores
            )


@given(histories, queries)
def test_an_index_that_grew_between_searches_equals_a_fresh_one(history, words):
    grown = Indexes()
    for seq, write in enumerate(history, 1):
        fresh = Indexes().add(1, *heads_after(history[:seq]))
        for own, expected in zip(
            grown.add(seq, write).search(words, seq), fresh.search(words, 1), strict=True
        ):
            assert (own.artifact_ids, own.scores, own.parts) == (
                expected.artifact_ids,
                expected.scores,
                expected.parts,
            )
            assert own.distribution[1:3] == expected.distribution[1:3]


@given(histories, queries)
def test_layers_that_repeat_the_text_change_nothing(history, words):
    def search(copies):
        heads = [head._replace(passages=head.passages[:1] * copies) for head in heads_after(history)]
        return [
            (ranking[:6], ranking.distribution[1:3]) for ranking in Indexes().add(1, *heads).search(words, 1)
        ]

    assert search(3) == search(1)
