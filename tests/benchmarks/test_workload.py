import json
from collections import Counter
from itertools import islice

import pytest

from benchmarks.errors import BenchmarkError
from benchmarks.workload import Workload

TURNS = [
    {"scope": "garden", "author": "Ada", "text": "Ada: Hi! The tomatoes ripened early under the new glass."},
    {"scope": "garden", "author": "Ben", "text": "Ben: Slugs ate every lettuce that we planted in May."},
    {"scope": "harbour", "author": "Cy", "text": 'Cy: Our ferry "Tern" leaves the north pier at dawn.'},
]


def records(workload):
    return [json.loads(line) for line in workload.corpus().splitlines()]


def test_every_scope_gets_its_number_of_distinct_ids():
    keys = {(record["scope"], record["_id"]) for record in records(Workload(TURNS, 3, 7))}
    assert Counter(scope for scope, _ in keys) == {"scope-0": 7, "scope-1": 7, "scope-2": 7}


def test_a_scope_draws_on_one_conversation():
    sentence = 'Our ferry "Tern" leaves the north pier at dawn.'
    texts = {record["text"] for record in records(Workload(TURNS, 2, 5)) if record["scope"] == "scope-1"}
    assert texts == {f"Cy: {sentence} {sentence}"}


def test_the_seed_decides_records_and_queries():
    def made_with(seed):
        workload = Workload(TURNS, 2, 20, seed)
        return workload.corpus(), list(islice(workload.queries(), 20))

    assert made_with(1) == made_with(1)
    assert all(one != other for one, other in zip(made_with(1), made_with(2), strict=True))


def test_queries_visit_the_scopes_in_turn():
    workload = Workload(TURNS, 3, 1)
    assert [query.scope for query in islice(workload.queries(), 6)] == workload.scopes * 2


def test_a_query_is_question_length_names_a_speaker_and_has_no_phrase_quotes():
    for query in islice(Workload(TURNS, 2, 1).queries(), 50):
        words = query.text.split()
        assert 9 <= len(words) <= 11
        assert words[0] in {"scope-0": {"Ada", "Ben"}, "scope-1": {"Cy"}}[query.scope]
        assert '"' not in query.text


def test_queries_run_out_rather_than_repeat_even_across_scopes():
    texts = []
    with pytest.raises(BenchmarkError, match="distinct queries"):
        for query in Workload(TURNS, 4, 1).queries():
            texts.append(query.text)
    assert len(set(texts)) == len(texts) > 100


def test_a_corpus_without_speakers_is_refused():
    with pytest.raises(BenchmarkError, match="LoCoMo"):
        Workload([{"scope": "wiki", "text": "Nobody is known to have said this."}], 1, 1)


def test_records_stand_in_threads_with_their_speaker_and_a_time():
    made = records(Workload(TURNS, 1, 30))
    assert all(record["text"].startswith(f"{record['author']}: ") for record in made)
    assert len({(record["thread"], record["position"]) for record in made}) == 30
    assert len({record["thread"] for record in made}) == len({record["time"] for record in made}) == 2
