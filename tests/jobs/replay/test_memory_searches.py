"""Replaying, tuning and erasing the memory route's logged searches."""

import json
from urllib.parse import unquote

import pytest

from cluster.maintenance import purge
from cluster.store import Store
from jobs import tune
from tests.format_2.test_format_2 import LONG, ODD_ID
from tests.jobs.replay.test_replay import trec
from tests.support import ok, scope_path


@pytest.fixture
def api(bench, monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)
    api = bench.server(query_log=True)
    api.add(
        "me",
        {"id": "mine", "text": "apples in my bag", "metadata": {"n": 1}},
        {"id": "both", "text": "apples running", "metadata": {"n": True}},
        {"id": "long", "text": LONG},
    )
    bench.server(embedding="new", analyzer="plain").add(
        "team",
        {"id": ODD_ID, "text": "apples for the team", "metadata": {"n": 1}},
        {"id": "both", "text": "apples and ledgers"},
        {"id": "unseen", "text": "pears"},
    )
    api.add(
        "given", {"id": "x", "text": "apples x", "vector": [1, 0]}, {"id": "y", "text": "y", "vector": [1, 2]}
    )
    return api


def search(api, scope="me", labels=None, **options):
    answer = ok(api.try_memories(scope, "search", **{"query": "apples"} | options))
    if labels:
        feedback = {"search_id": answer["search_id"], "labels": labels}
        api.http.post(f"{scope_path(scope)}/feedback", json=feedback).raise_for_status()
    return answer


def replay(bench, api, *flags, **settings):
    api.http.portal.call(api.engine.query_log.flush)
    return bench.command("replay", "--out", bench.folder / "out", *flags, **settings)


def logged(bench):
    """The search id of each search and feedback."""
    return sorted(Store(bench.settings["data"]).queries.latest().to_table()["search_id"].to_pylist())


def test_the_default_run_is_what_was_served(bench, api):
    api.add("empty", {"id": "a", "text": "a"})
    api.delete("empty", ids=["a"])
    answers = [
        search(api, where={"metadata.n": 1}),
        search(api, where={"metadata.n": True}),
        search(api, where={"created": {"$gt": "2020-01-01T00:00:00Z"}, "$not": {"id": "mine"}}, fill=True),
        search(api, query="quinces ripen", around=1),
        search(api, also=["team", "missing"]),
        search(api, also=["team"], mode="text", where={"id": {"$in": [ODD_ID, "mine"]}}),
        search(api, also=["team"], mode="vector", limit=2),
        search(api, "empty", also=["team"]),
        search(api, also=["given"], vector=[0.1, 0.7]),
        search(api, "given", query=None, vector=[0.1, 0.7]),
        search(api, "given", vector=[0.1, 0.7]),
        search(api, "given"),
    ]
    api.update("team", {"text": "plums", "metadata": {"n": 2}}, ids=[ODD_ID])
    api.update("me", {"metadata": {"n": 2}}, ids=["mine"])
    api.add("given", {"id": "y", "text": "y", "vector": [1, 0]})
    done = replay(bench, api)
    run = trec(bench.folder / "out/@default.trec")
    assert (run, done["queries"]) == (trec(bench.folder / "out/@served.trec"), len(answers))
    for answer in answers:
        assert [hit["score"] for hit in answer["results"]] == [score for _, score in run[answer["search_id"]]]
    for flags in (["--mode", "text"], ["--profile", "classic"]):
        assert replay(bench, api, *flags)["queries"] == len(answers)


def test_feedback_finds_its_memory_in_any_of_the_scopes_served_or_not(bench, api):
    answer = search(
        api, also=["team"], mode="text", labels={ODD_ID: 1, "unseen": 1}, query="apples pears", limit=9
    )
    search(api, also=["team"], mode="text", labels={"unseen": 1, "nowhere": 1})
    done = replay(bench, api)
    assert {ODD_ID, "unseen"} <= {hit["id"] for hit in answer["results"]}
    assert (done["runs"]["@default"]["recall@10"], done["labels_without_record"]) == (0.5, 1)


def test_the_report_shows_each_hit_from_its_own_scope_unless_it_has_expired(bench, api):
    api.add("team", {"id": "fleeting", "text": "apples secret"})
    search(api, also=["team"])
    api.update("team", {"expires": "2001-01-01T00:00:00Z"}, ids=["fleeting"])
    replay(bench, api, "--limit", 9)
    report = (bench.folder / "out/report.html").read_text("utf-8")
    assert all(
        text in report for text in ("apples for the team", "apples and ledgers", "apples running", ODD_ID)
    )
    assert ("secret" in report, report.count("(erased)")) == (False, 1)


def test_labels_and_runs_name_a_memory_by_its_own_id(bench, api):
    api.add("team", {"id": "a/b", "text": "apples b"}, {"id": '"Quoted" title', "text": "apples c"})
    (queries := bench.folder / "q.jsonl").write_text(json.dumps({"_id": "q", "text": "apples"}))
    (qrels := bench.folder / "qrels.tsv").write_text(
        f'q\t{ODD_ID}\t1\nq\ta/b\t1\nq\t"""Quoted"" title"\t1\n', "utf-8"
    )
    done = replay(bench, api, "--queries", queries, "--qrels", qrels, "--scope", "team")
    assert (done["runs"]["@default"]["recall@10"], done["labels_without_record"]) == (1, 0)
    ranked = {unquote(id_) for id_, _ in trec(bench.folder / "out/@default.trec")["q"]}
    assert ranked >= {ODD_ID, "a/b", '"Quoted" title'}


@pytest.mark.parametrize("by_vector", [False, True])
def test_tuning_starts_from_what_was_served(bench, api, monkeypatch, by_vector):
    monkeypatch.setattr(tune, "WEIGHT_STEPS", 1)
    monkeypatch.setattr(tune, "FEWEST_QUERIES", 1)
    for n in range(8):
        if by_vector:
            search(api, "given", {"x": 1}, query=None, vector=[1, n / 4])
        else:
            search(
                api, "me", {ODD_ID: 1}, query=f"apples {n}", also=["team"], where={"metadata.n": 1}, fill=True
            )
    served = replay(bench, api)["runs"]["@served"]["ndcg@10"]
    done = bench.command("tune", "--out", bench.folder / "tuned.yaml")
    total = sum(done[half]["base"] * done[half]["queries"] for half in ("tuning", "held_out"))
    assert (done["winner"]["extends"], total / 8) == ("contextual", pytest.approx(served))
    assert served > 0


@pytest.mark.parametrize(
    ("erase", "left"),
    [
        (lambda api: api.http.delete(scope_path("team")), ["alone"]),
        (lambda api: api.delete("team", ids=[ODD_ID]), ["alone", "filtered"]),
        (lambda api: api.update("team", {"ttl": 1e-6}, ids=[ODD_ID]), ["alone", "filtered"]),
        (lambda api: api.delete("me", ids=["mine"]), []),
    ],
    ids=["scope", "memory", "expiry", "own memory"],
)
def test_an_erasure_takes_the_searches_of_several_scopes_and_their_feedback(bench, api, erase, left):
    ids = {
        "alone": search(api, labels={"mine": 1}),
        "together": search(api, also=["team"], labels={"unseen": 1}),
        "filtered": search(api, also=["team"], where={"id": "mine"}, labels={"mine": 1}),
    }
    erase(api)
    bench.command("compact")
    assert logged(bench) == sorted(2 * [ids[name]["search_id"] for name in left])
    assert not bench.traces_of(ids["together"]["search_id"])


def test_feedback_that_names_an_erased_memory_of_a_further_scope_goes(bench, api):
    answer = search(api, also=["team"], mode="text", labels={"unseen": 1})
    api.delete("team", ids=["unseen"])
    bench.command("compact")
    assert (logged(bench), bench.traces_of("unseen")) == ([answer["search_id"]], set())
