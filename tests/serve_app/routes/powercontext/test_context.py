"""Threads, times, authors and layers in search."""

import pytest

from schemas.settings.profiles import BUILT_IN
from tests.support import artifact_path, memory, ok, refusal, topic

CONTEXTUAL = {"profile": "contextual", "fill": True}  # their texts repeat


def said(artifact_id, text, **context):
    return memory(artifact_id, text, context=context)


def priors(api, query, **options):
    """Of the results that have any, as shares of their weights, and leaving out length."""
    weights = vars(BUILT_IN["contextual"].priors)
    results = api.search("s", query, explain=True, **CONTEXTUAL, **options)
    added = {
        r["artifact_id"]: sum(r["explain"]["priors"].get(n, 0) / weights[n] for n in ("date", "author"))
        for r in results
    }
    return {id_: round(value, 3) for id_, value in added.items() if value}


def test_an_answer_is_found_by_its_question_and_writes_move_the_neighbours(api):
    api.batch(
        "s",
        said("answer", "Lisbon, I think", thread="t", position=10),
        said("question", "which city for the offsite", thread="t", position=0),
        said("elsewhere", "Porto, I think", thread="u", position=1),
    )
    assert api.ids("s", "offsite") == ["question"]
    assert api.ids("s", "offsite", profile="contextual") == ["question", "answer"]
    api.batch("s", *(said(f"aside{n}", f"moment {n}", thread="t", position=n) for n in range(1, 5)))
    assert set(api.ids("s", "offsite", profile="contextual")) == {
        "question",
        *(f"aside{n}" for n in range(1, 5)),
    }
    ok(api.try_forget("s", "aside1"))
    assert "answer" in api.ids("s", "offsite", profile="contextual")
    ok(api.try_forget("s", "question"))
    assert api.ids("s", "offsite", profile="contextual") == []


def test_filters_on_thread_and_time(hybrid_api):
    times = {"a": "1969-12-31T23:59:59", "b": "2024-03-01T08:00:00+08:00", "c": "2024-03-01T00:00:00.000001"}
    hybrid_api.batch("s", *(said(id_, "apples", time=time, thread=f"'{id_}%") for id_, time in times.items()))
    hybrid_api.batch("s", memory("now", "apples"))
    for filters, ids in (
        ({"since": "2024-03-01"}, ["b", "c", "now"]),
        ({"until": "2024-03-01T00:00:00Z"}, ["a"]),
        ({"until": "1970-01-01"}, ["a"]),
        ({"since": "2024-02-29T19:00:00-05:00", "until": "2025-01-01"}, ["b", "c"]),
        ({"thread": "'b%"}, ["b"]),
        ({"thread": "'B%"}, []),
        ({"thread": "'b%", "until": "2000-01-01"}, []),
    ):
        for options in ({}, {"mode": "vector"}, {"mode": "hybrid", **CONTEXTUAL}):
            assert hybrid_api.ids("s", "apples", filters=filters, **options) == ids


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"filters": {"since": "last week"}}, "filters.since"),
        ({"filters": {"since": "2024-01-02", "until": "2024-01-01"}}, "filters.until"),
        ({"filters": {"thread": None}}, "filters.thread"),
        ({"filters": {"thread": "t"}, "family": "topic-memory"}, "filters.thread"),
        ({"now": 1700000000}, "now"),
    ],
)
def test_bad_times_and_filters_are_named(api, options, path):
    api.batch("s", memory("a", "apples"))
    assert refusal(api.try_search("s", "apples", **options)) == (422, "invalid_request", path)


def test_dates_are_read_against_now_and_its_zone(api):
    times = [
        "2023-04-30T20:00",
        "2023-05-31T12:00",
        "2023-06-07T23:59",
        "2023-06-08T00:00",
        "2022-01-03T00:00",
    ]
    api.batch("s", *(said(id_, "deploy 部署", time=time) for id_, time in zip("abcde", times, strict=True)))
    assert priors(api, "deploy in May 2023") == priors(api, "2023年5月的部署") == {"b": 1}
    assert priors(api, "deploy in May 2023", now="2024-01-01T00:00+08:00") == {"a": 1, "b": 1}
    assert priors(api, "昨天的部署", now="2023-06-09T01:00Z") == {"d": 1}
    assert priors(api, "deploy in January") == {"e": 1}
    assert priors(api, "deploy in December") == {}
    assert priors(api, "deploy in May 2023", fusion={"method": "score_sum"}) == {}


def test_what_was_just_written_is_of_today(api):
    api.batch("s", said("a", "deploy", time="2020-01-01"), memory("b", "deploy"))
    assert priors(api, "today's deploy") == {"b": 1}


@pytest.mark.parametrize("mode", ["text", "vector", "hybrid"])
def test_priors_lift_a_record_from_beyond_the_depth(hybrid_api, mode):
    hybrid_api.batch("s", *(said(f"m{n:02}", "the deploy failed", author="Ben") for n in range(70)))
    hybrid_api.batch("s", said("z", "the deploy failed", author="Ada"))
    assert priors(hybrid_api, "why did Ada's deploy fail", mode=mode, limit=1) == {"z": 1}


def test_vectors_are_muted_for_a_script_that_the_model_lacks(hybrid_api):
    hybrid_api.batch("s", memory("db", "数据库迁移在周五"), memory("lunch", "午饭吃面条"))

    def search(query="数据库", **options):
        options = {"mode": "hybrid", "profile": "contextual"} | options
        body = ok(hybrid_api.try_search("s", query, explain=True, **options))
        return body["explain"]["fusion"]["params"]["weights"]["vector"], len(body["results"])

    assert search() == search(fusion={"method": "rrf"}) == (0, 1)
    assert search("database")[0] == 0.6
    assert search(mode="vector") == (1, 0)
    assert search(fusion={"method": "z_sum", "params": {"weights": {"vector": 1}}}) == (1, 1)
    assert search(profile="classic") == (1, 1)


def test_centring_changes_neither_admission_nor_the_raw_score(hybrid_api):
    hybrid_api.batch(
        "s", *(said(t, f"a note on {t}", thread="t") for t in ("trains", "buses", "taxes", "soup"))
    )

    def raws(profile):
        admission = {"min_semantic_similarity": 0.2}
        results = hybrid_api.search(
            "s", "railway", mode="vector", include_scores=True, profile=profile, admission=admission
        )
        return {result["artifact_id"]: result["scores"]["channels"] for result in results}

    assert raws("contextual") == raws("classic")
    assert 0 < len(raws("classic")) < 4


def test_for_a_record_without_a_vector_its_words_count_in_both_channels(hybrid_api):
    hybrid_api.batch("s", said("bare", "trains", thread="t"), embed=False)
    hybrid_api.batch("s", said("a", "buses", thread="t"), said("b", "soup", thread="t"))
    best = hybrid_api.search("s", "trains", mode="hybrid", explain=True, **CONTEXTUAL)[0]
    vector = best["explain"]["channels"]["vector"]
    assert (best["artifact_id"], vector["raw"]) == ("bare", None)
    assert vector["contribution"] / 0.6 == pytest.approx(
        best["explain"]["channels"]["text"]["contribution"] / 0.4
    )


@pytest.mark.parametrize("mode", ["text", "vector"])
def test_layers_find_a_memory_once(hybrid_api, mode):
    layers = {"l0": "railway timetable", "l1": "the railway timetable for the winter"}
    hybrid_api.batch("s", memory("a", "see ticket 12", layers=layers), memory("b", "a long railway bridge"))
    first, second = hybrid_api.search("s", "railway timetable", mode=mode, explain=True)
    assert (first["content"]["text"], first["explain"]["channels"][mode]["passage"]["name"]) == (
        "see ticket 12",
        "l0",
    )
    assert second["explain"]["channels"][mode]["rank"] == 2


@pytest.mark.parametrize("method", ["rrf", "score_max", "score_sum", "bm25_scored", "z_sum"])
def test_layers_that_match_no_better_earn_nothing(api, method):
    def scores(scope, **layers):
        api.batch(
            scope, memory("a", "red apples", **layers), memory("b", "apples and pears"), memory("c", "x")
        )
        results = api.search(scope, "red apples", fusion={"method": method}, include_scores=True)
        return [result["scores"] for result in results]

    assert scores("layered", layers={"l0": "apples", "l1": "red apples, at some length"}) == scores("plain")


def test_layers_are_patched_kept_and_restored(api):
    def found_by():
        return [word for word in ("abstract", "overview") if api.ids("s", word)]

    both = memory("a", "text", layers={"l0": "abstract", "l1": "overview"})
    assert api.batch("s", both) == api.batch("s", both) == api.batch("s", memory("a", "text")) == [1]
    assert api.batch("s", memory("a", "text", layers={"l0": None})) == [2]
    ok(api.put(artifact_path("s", "a"), '"revision:2"', content={"kind": "note", "text": "new"}))
    assert found_by() == ["overview"]
    ok(api.post("atomic-memory/restorations", scope_id="s", target={"artifact_id": "a", "revision": 1}))
    assert found_by() == ["abstract", "overview"]


@pytest.mark.parametrize(
    ("artifact", "path"),
    [
        (topic("t", layers={"l0": "x"}), "layers"),
        (memory("a", "x", layers={"l2": "x"}), "layers.l2"),
        (memory("a", "x", layers={"l0": " "}), "layers.l0"),
    ],
)
def test_bad_layers_are_named(api, artifact, path):
    assert refusal(api.try_batch("s", artifact)) == (422, "invalid_request", f"artifacts.0.{path}")


def test_why_counts_the_records_that_priors_lifted_past_the_cut(api):
    sightings = (said(f"may{n}", "zebra near the river", time="2023-05-02") for n in range(60))
    others = (said(f"other{n}", "nothing at all", time="2020-01-01") for n in range(20))
    api.batch("s", said("best", "zebra zebra near the river", time="2020-01-01"), *sightings, *others)
    assert api.ids("s", "zebra", **CONTEXTUAL)[0] == "best"
    why = ok(api.try_search("s", "zebra May 2023", why="best", **CONTEXTUAL))["explain"]["why"]
    assert why["reason"] == "text: rank 61 by score and priors, and the depth is 60"
