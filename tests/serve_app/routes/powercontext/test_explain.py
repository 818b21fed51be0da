"""Explanations reproduce scores, change nothing, and say where a record was lost."""

import math

import pytest

from schemas.api.search import SearchResponse
from tests.mock_models import mock_models
from tests.support import api_without_ray, experience, memory, ok, topic

TEXTS = [
    "The staging deploy failed on Friday",
    "We rolled it back",
    "Deploys need two approvals before staging",
    "Lunch is at noon",
    "A release went wrong in the test environment",
    "数据库迁移安排在周五",
]
PROFILES = {
    "shallow": {"over_fetch_factor": 1, "over_fetch_floor": 1},
    "strict": {"fusion": "score_max", "min_score_ratio_uncalibrated": 1},
    "frugal": {"rerank_max": 1},
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def api(store, minilm):
    with api_without_ray(store, [minilm], profiles=PROFILES) as api:
        for n, text in enumerate(TEXTS):
            context = {"thread": f"t{n // 3}", "time": f"2023-0{n + 3}-10", "author": ["Ada", "Ben"][n % 2]}
            atomic = memory(f"m{n}", text, context=context, layers={"l0": text[:14]})
            api.batch(
                "s",
                atomic,
                topic(f"t{n}", text, text, f"{'filler ' * 300}\n\n{text}"),
                experience(f"e{n}", text),
            )
        api.batch("s", memory("forgotten", TEXTS[0]), memory("bare", "no vector"), embed=False)
        ok(api.try_forget("s", "forgotten"))
        yield api


SEARCHES = [
    {
        "family": family,
        "mode": mode,
        "profile": profile,
        "fusion": {"method": method, "params": {"weights": weights}},
    }
    for family, mode, weights in [
        ("atomic-memory", "text", {}),
        ("atomic-memory", "vector", {}),
        ("atomic-memory", "hybrid", {"text": 3}),
        ("atomic-memory", "hybrid", {"text": 0}),
        ("topic-memory", "hybrid", {"detail_fts": 2}),
    ]
    for profile in ("classic", "contextual")
    for method in ("rrf", "score_max", "score_sum", "bm25_scored", "z_sum")
] + [{"family": "experience"}, {"mode": "hybrid", "profile": "contextual"}]


@pytest.mark.parametrize("options", SEARCHES)
def test_the_parts_make_the_score_and_asking_changes_nothing(api, options):
    query = "Ada's staging deploy in March 2023"
    body = ok(api.try_search("s", query, explain=True, include_scores=True, why="m3", **options))
    SearchResponse.model_validate(body)
    fusion = body["explain"]["fusion"]
    assert body["results"]
    for result in body["results"]:
        parts = result.pop("explain")
        total = {"sum": sum, "max": max}[fusion["combine"]](
            c["contribution"] for c in parts["channels"].values()
        )
        total += sum(parts["priors"].values())
        score = 1 / (1 + math.exp(-total / 4)) if fusion["method"] == "z_sum" else total
        assert parts["score"] == result["scores"]["retrieval"] == pytest.approx(score, abs=1e-12)
    assert ok(api.try_search("s", query, include_scores=True, **options)) == {"results": body["results"]}
    for result in body["results"]:
        del result["scores"]
    assert api.search("s", query, **options) == body["results"]


def test_a_z_contribution_follows_from_the_channel_s_statistics(api):
    body = ok(
        api.try_search("s", "failed deploy", mode="hybrid", profile="contextual", explain=True, fill=True)
    )
    results = {result["artifact_id"]: result["explain"] for result in body["results"]}
    for result in results.values():
        for name, own in result["channels"].items():
            work = body["explain"]["channels"][name]
            z = (own["score"] - work["mean"]) / work["deviation"]
            assert own["contribution"] == pytest.approx(work["weight"] * z)
    assert (results["m0"]["matched_terms"], results["m0"]["neighbour_terms"]) == (["failed", "deploy"], [])
    assert (results["m1"]["matched_terms"], results["m1"]["neighbour_terms"]) == ([], ["deploy", "failed"])
    assert (results["m4"]["channels"]["text"]["rank"], results["m4"]["channels"]["text"]["raw"]) == (None, 0)


def test_the_search_s_own_facts(api):
    fusion = {"method": "rrf", "params": {"rank_constant": 10**30}}
    explain = ok(api.try_search("s", "the staging deploy", limit=1, fusion=fusion, explain=True))["explain"]
    assert (explain["terms"], explain["depth"]) == (["staging", "deploy"], 20)
    assert explain["fusion"]["params"] == {"weights": {"text": 1}, "rank_constant": 10**30}
    assert [explain["channels"]["text"][count] for count in ("searched", "admitted", "returned")] == [7, 2, 2]
    counts = {stage["stage"]: stage["count"] for stage in explain["stages"]}
    assert counts == {"retrieve": 2, "fuse": 2, "min_score": 2, "thresholds": 2, "limit": 1, "fetch": 1}
    assert explain["stages"][0]["ms"] >= explain["channels"]["text"]["ms"] > 0


def test_a_topic_s_matching_chunk_is_shown(api):
    (found,) = api.search("s", "lunch", family="topic-memory", mode="text", explain=True)
    passage = found["explain"]["channels"]["detail_fts"]["passage"]
    assert passage["name"] == "detail 2"
    assert passage["snippet"].endswith("Lunch is at noon")


def why(api, artifact_id, query="staging deploy failed", **options):
    answer = ok(api.try_search("s", query, why=artifact_id, **options))["explain"]["why"]
    return f"{answer['stage']}: {answer['reason']}"


@pytest.mark.parametrize(
    ("artifact_id", "options", "answer"),
    [
        ("m0", {}, "returned: it is result 1"),
        ("t0", {}, "absent: the scope holds nothing with that id"),
        ("forgotten", {}, "inactive: it is forgotten"),
        ("m0", {"filters": {"thread": "t1"}, "mode": "hybrid"}, "filtered: it does not pass the filters"),
        ("bare", {"mode": "vector"}, "no_vector: vector: it has no vector"),
        (
            "m2",
            {"admission": {"lexical_coverage": 1}},
            "not_admitted: text: it holds 2 of 3 terms, and needs 3",
        ),
        ("m3", {"mode": "vector"}, "not_admitted: vector: it has a similarity of 0."),
        ("m2", {"profile": "shallow", "limit": 1}, "below_depth: text: rank 2 by score, and the depth is 1"),
        (
            "m4",
            {"mode": "hybrid", "fusion": {"method": "rrf", "params": {"weights": {"vector": 0}}}},
            "fuse: only",
        ),
        ("m2", {"min_score": 0.99}, "min_score: its score of 0.9839 is under the min_score of 0.99"),
        ("m2", {"profile": "strict"}, "thresholds: its score of 0."),
        ("m2", {"limit": 1}, "limit: it has rank 2, and the limit is 1"),
    ],
)
def test_why(api, artifact_id, options, answer):
    assert why(api, artifact_id, **options).startswith(answer)


def test_why_with_a_reranker(api, store):
    with (
        mock_models() as mock,
        api_without_ray(store, reranker=mock.section(), profiles=PROFILES) as reranked,
    ):
        mock.faults.scores = {TEXTS[0]: None, TEXTS[2]: 0.25}
        assert why(reranked, "m0") == "rerank: the reranker left it out"
        assert (
            why(reranked, "m2", profile="frugal", limit=1)
            == "rerank_budget: it has rank 2, and the reranker sees 1"
        )
        (result,) = reranked.search("s", "staging deploy failed", explain=True)
        assert result["explain"]["rerank_score"] == 0.25
