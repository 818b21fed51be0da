"""Topics, experiences and skills: what is written, and how each is searched."""

import pytest
from pytest import approx

from tests.support import FAILURE, experience, memory, ok, refusal, skill, topic

TOPICS = {"family": "topic-memory"}
PACKAGE = {"tree_digest": "0" * 64, "archive_digest": "f" * 64}
PACKAGE |= {"file_count": 1, "uncompressed_size": 1, "archive_size": 1}


def chunk(text):
    return f"{text} " + "filler " * 180


def scores(results):
    return {result["artifact_id"]: result["scores"]["retrieval"] for result in results}


def test_a_topic_counts_once_and_leaves_gaps_in_the_ranks(api):
    api.batch(
        "s", topic("a", detail="\n\n".join([chunk("ledger ledger")] * 3)), topic("b", detail=chunk("ledger"))
    )
    assert scores(api.search("s", "ledger", include_scores=True, **TOPICS)) == {
        "a": 0.5,
        "b": approx(0.476563, abs=1e-6),
    }


def test_heading_and_detail_are_channels_of_their_own(api):
    api.batch("s", topic("both", "ledger", detail="ledger and more"), topic("detail", detail="ledger"))
    fusion = {"method": "rrf", "params": {"weights": {"topic_fts": 3}}}
    results = api.search("s", "ledger", include_scores=True, fusion=fusion, **TOPICS)
    assert scores(results) == {"both": approx((3 / 61 + 1 / 62) / (4 / 61)), "detail": 0.25}
    assert [list(r["scores"]["channels"]) for r in results] == [["topic_fts", "detail_fts"], ["detail_fts"]]


def test_a_heading_s_bm25_does_not_depend_on_the_details(api):
    def raw(scope, detail):
        api.batch(scope, topic("a", "ledger"), topic("b", detail=detail))
        return api.search(scope, "ledger", include_scores=True, **TOPICS)[0]["scores"]["channels"][
            "topic_fts"
        ]

    assert raw("short", "one") == raw("long", "\n\n".join([chunk("ledger")] * 5))


def test_one_chunk_must_be_admitted_on_its_own(api):
    apart = topic("apart", detail=chunk("ledger") + "\n\n" + chunk("compaction"))
    api.batch("s", apart, topic("together", detail="ledger compaction"))
    assert api.ids("s", "ledger compaction schedule", **TOPICS) == ["together"]


def test_topics_are_hybrid_where_there_is_a_model(hybrid_api):
    hybrid_api.batch(
        "s", topic("dog", "Puppy care", "The puppy is ill.", "The puppy needs a vet."), topic("x")
    )
    best = hybrid_api.search("s", "ill puppy", include_scores=True, **TOPICS)[0]["scores"]
    assert list(best["channels"]) == ["topic_fts", "topic_vector", "detail_fts", "detail_vector"]
    assert best["retrieval"] == 1
    response = hybrid_api.try_search("s", "sick dog", **TOPICS)
    assert [result["artifact_id"] for result in ok(response)["results"]] == ["dog"]
    assert "X-Scopefuse-Degraded" not in response.headers


def test_the_term_limit_binds_topics_and_counts_no_stop_words(api):
    api.batch("s", topic("a"))
    terms = " ".join(f"t{number}z" for number in range(64))
    assert api.search("s", f"the {terms}", **TOPICS) == []
    assert refusal(api.try_search("s", f"more {terms} extra", **TOPICS)) == (422, "invalid_request", "query")
    assert api.search("s", f"{terms} extra") == []


@pytest.mark.parametrize("make", [experience, skill])
def test_experiences_and_skills_score_by_their_own_bm25(api, make):
    api.batch("s", make("a", "ledger ledger"), make("b", "ledger and other words"), make("c"))
    options = {"family": make("a")["family"], "include_scores": True}
    first, second = (result["scores"] for result in api.search("s", "ledger", **options))
    for found in (first, second):
        raw = found["channels"]["text"]["raw"]
        assert found["retrieval"] == approx(raw / (1 + raw))
    assert api.ids("s", "ledger", min_score=first["retrieval"], **options) == ["a"]


def test_what_is_searched_of_an_experience_and_a_skill(api):
    failure = FAILURE | {"signature": {"recall_cue": "cue", "symptom": "symptom"}}
    more = {"license": "mit", "compatibility": "linux", "allowed_tools": "grep", "metadata": {"owner": "ada"}}
    api.batch(
        "s", experience("e", failure=failure), skill("k", name="roll-back", **more) | {"tags": ["tagged"]}
    )
    for word in ("situation", "action", "outcome", "lesson", "cue", "symptom"):
        assert api.ids("s", word, family="experience") == ["e"]
    for word in ("roll", "description", "steps", "check", "mit", "linux", "grep", "owner", "ada"):
        assert api.ids("s", word, family="skill") == ["k"]
    assert api.ids("s", "condition subject", family="experience") == []
    assert api.ids("s", "tagged skill", family="skill") == []


def test_content_reads_back_with_every_optional_key(api):
    api.batch("s", experience("plain"), experience("failed", failure=FAILURE), skill("k"))
    assert ok(api.read("s", "plain", "experience"))["content"]["failure"] is None
    assert ok(api.read("s", "failed", "experience"))["content"]["failure"]["signature"]["symptom"] is None
    absent = dict.fromkeys(("package", "license", "compatibility", "allowed_tools"))
    assert ok(api.read("s", "k", "skill"))["content"] == skill("k")["content"] | absent | {"metadata": {}}


def test_one_id_can_name_an_artifact_in_each_family(hybrid_api):
    artifacts = memory("a", "ledger"), topic("a", "ledger"), experience("a", "ledger"), skill("a", "ledger")
    assert hybrid_api.batch("s", *artifacts) == hybrid_api.batch("s", *artifacts) == [1, 1, 1, 1]
    for family in (artifact["family"] for artifact in artifacts):
        assert [result["family"] for result in hybrid_api.search("s", "ledger", family=family)] == [family]


def test_a_skill_as_powercontext_rewrote_it_is_accepted(api):
    assert api.batch("s", skill("k", validation=[], package=PACKAGE)) == [1]
    assert ok(api.read("s", "k", "skill"))["content"]["package"] == PACKAGE


@pytest.mark.parametrize(
    ("artifact", "path"),
    [
        (topic("a", title=" "), "title"),
        (topic("a", detail="x" * 125_001), "detail"),
        (experience("a", lesson=""), "lesson"),
        (experience("a", failure=FAILURE | {"repair_surface": "other"}), "failure.repair_surface"),
        (skill("a", name="Two--hyphens"), "name"),
        (skill("a", name="line\n"), "name"),
        (skill("a", description=" padded"), "description"),
        (skill("a", instructions="padded\n"), "instructions"),
        (skill("a", validation=[]), "validation"),
        (skill("a", metadata={"key": 1}), "metadata.key"),
        (skill("a", metadata={"key": "v" * 2001}), "metadata.key"),
        (skill("a", metadata={"k" * 129: "v"}), f"metadata.{'k' * 129}.[key]"),
        (skill("a", extra=1), "extra"),
    ],
)
def test_bad_content_is_refused_by_its_path(api, artifact, path):
    assert refusal(api.try_batch("s", artifact)) == (422, "invalid_request", f"artifacts.0.content.{path}")
