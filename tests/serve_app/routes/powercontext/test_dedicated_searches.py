"""The searches that take their scope in the body, each with a score scale of its own."""

import pytest
from pytest import approx

from tests.support import memory, ok, refusal, skill, topic

MEMORY_ROUTES = ["atomic-memory/search", "memory/search"]


def hits(api, route, query, **options):
    answer = ok(api.post(route, scope_id="s", query=query, **options))
    found = [
        (hit["memory"]["artifact"]["artifact_id"], hit["score"], hit["matched_by"]) for hit in answer["hits"]
    ]
    return answer["mode"], found


@pytest.mark.parametrize("route", MEMORY_ROUTES)
def test_memories_score_by_the_raw_sum(hybrid_api, route):
    hybrid_api.batch("s", memory("dog", "The puppy is ill."))
    assert hits(hybrid_api, route, "puppy", mode="hybrid") == (
        "hybrid",
        [("dog", approx(2 / 61), ["text", "vector"])],
    )
    assert hits(hybrid_api, route, "sick dog", mode="vector") == (
        "vector",
        [("dog", approx(1 / 61), ["vector"])],
    )


def test_deployment_weights_are_scaled_to_add_up_to_two(open_api, minilm):
    api = open_api(minilm, weights={"lexical": 3, "vector": 1})
    api.batch("s", memory("dog", "The puppy is ill."))
    assert hits(api, "memory/search", "sick dog") == ("hybrid", [("dog", approx(0.5 / 61), ["vector"])])
    lexical_only = open_api(minilm, weights={"vector": 0})
    assert hits(lexical_only, "memory/search", "puppy") == ("hybrid", [("dog", approx(2 / 61), ["text"])])


def test_default_modes_and_filters(api):
    api.batch("s", memory("a", "apples", tags=["Red"]), memory("b", "apples", "fact", tags=["green"]))
    only_a = "text", [("a", approx(1 / 61), ["text"])]
    assert hits(api, "memory/search", "apples", tag_filter={"tags": ["red", "x"], "match": "any"}) == only_a
    assert hits(api, "memory/search", "apples", mode="fts", limit=1) == only_a
    assert hits(api, "atomic-memory/search", "apples", tags=["RED"]) == only_a
    assert hits(api, "atomic-memory/search", "apples", kind="note", tags=None) == only_a


@pytest.mark.parametrize("route", MEMORY_ROUTES)
def test_a_blank_query_and_a_missing_model_are_the_caller_s_faults(api, route):
    scope = api.new_scope()
    assert refusal(api.post(route, scope_id=scope, query=" ")) == (422, "invalid_request", "query")
    assert refusal(api.post(route, scope_id=scope, query="q", mode="vector"))[::2] == (422, "mode")
    assert refusal(api.post(route, scope_id="absent", query="q"))[:2] == (404, "scope_not_found")


def test_topic_hits_show_the_chunk_that_matched(api):
    detail = "filler " * 200 + "\n\nThe   ledger\nis compacted. " + "x" * 300
    api.batch("s", topic("detail", detail=detail), topic("heading", "Ledger", "About it"))
    answer = ok(api.post("topic-memory/search", scope_id="s", query="ledger"))
    assert answer["mode"] == "fts"
    assert [(hit["title"], hit["score"], hit["matched_by"], hit["snippet"]) for hit in answer["hits"]] == [
        ("Title", 50, ["detail_fts"], "The ledger is compacted. " + "x" * 300),
        ("Ledger", 50, ["topic_fts"], None),
    ]


def test_a_topic_found_by_meaning_has_a_snippet(hybrid_api):
    hybrid_api.batch("s", topic("dog", detail="The puppy is ill."))
    answer = ok(hybrid_api.post("topic-memory/search", scope_id="s", query="sick dog"))
    (hit,) = answer["hits"]
    assert (answer["mode"], hit["matched_by"], hit["snippet"]) == (
        "hybrid",
        ["detail_vector"],
        "The puppy is ill.",
    )


def test_the_library_lists_and_searches_and_adds_deprecated_skills_last(api):
    def library(**options):
        return [
            s["artifact"]["artifact_id"]
            for s in ok(api.post("skill/library", scope_id="s", **options))["skills"]
        ]

    api.batch(
        "s", skill("d", "Roll back"), skill("c"), skill("a", "Then ROLL BACKWARDS"), skill("b", "Roll back")
    )
    ok(api.try_govern("s", "a", "deprecated"))
    ok(api.try_govern("s", "b", "retired"))
    assert library() == library(query=None) == library(query=" ") == ["c", "d"]
    assert library(include_deprecated=True) == ["c", "d", "a"]
    assert library(include_deprecated=True, limit=2) == ["c", "d"]
    assert library(query="roll back") == ["d"]
    assert library(query="roll back", include_deprecated=True) == ["d", "a"]
    assert library(query="back roll", include_deprecated=True) == ["d"]
