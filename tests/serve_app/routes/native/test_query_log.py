import time

import pytest

from cluster.maintenance.upkeep import Upkeep
from cluster.tables import query_log
from jobs.replay.logged import logged_cases
from schemas.errors import ScopefuseError
from schemas.settings.root import Settings
from tests.support import api_without_ray, memory, refusal, topic

HEADER = "X-Scopefuse-Search-ID"


@pytest.fixture
def api(open_api):
    api = open_api(query_log=True)
    api.batch("s", memory("a", "apples"), topic("t", "apples"))
    api.batch("other", memory("a", "apples"))
    return api


def logged(api):
    api.http.portal.call(api.engine.query_log.flush)
    return list(logged_cases(api.engine.store, None, ()).each)


def feedback(api, search_id, labels, scope="s"):
    return api.http.post(f"/v1/scopes/{scope}/feedback", json={"search_id": search_id, "labels": labels})


@pytest.mark.parametrize("setting", [{}, {"query_log": "off"}, {"query_log": {"sample": 0}}])
def test_nothing_is_logged_unless_asked_for(api, open_api, setting):
    quiet = open_api(**setting)
    assert HEADER not in quiet.try_search("s", "apples").headers
    assert refusal(feedback(quiet, "0" * 32, {"a": 1}))[:2] == (404, "search_not_found")
    assert quiet.engine.store.queries.latest().count_rows() == 0


def test_a_sample_is_a_share_of_the_searches(api, open_api):
    sampling = open_api(query_log={"sample": 0.5})
    ids = [sampling.try_search("s", "apples").headers.get(HEADER) for _ in range(60)]
    assert 5 < len(kept := list(filter(None, ids))) < 55
    assert [case.id for case in logged(sampling)] == kept


def test_every_route_logs_the_request_the_clock_and_the_results(api):
    before = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime())
    unified = api.try_search("s", "apples", limit=3, include_scores=True, explain=True)
    others = [
        api.post(f"{route}/search", scope_id="s", query="apples") for route in ("memory", "topic-memory")
    ]
    first, *rest = logged(api)
    assert [first.id, *(case.id for case in rest)] == [
        response.headers[HEADER] for response in (unified, *others)
    ]
    assert (first.request.limit, first.request.mode, first.request.profile, first.past.pins[0][2]) == (
        3,
        "text",
        "classic",
        1,
    )
    assert first.request.now >= before
    assert first.past.served == [("a", 1, unified.json()["results"][0]["scores"]["retrieval"])]
    assert [case.family for case in rest] == ["atomic-memory", "topic-memory"]


def test_a_log_that_cannot_be_written_fails_no_search(api, failpoints):
    failpoints.on("commit.after_upload", lambda _: 1 / 0)
    assert api.ids("s", "apples") == ["a"]
    with pytest.raises(ScopefuseError, match="holds no such search"):
        logged(api)
    assert api.ids("s", "apples") == ["a"]


def test_a_server_that_stops_writes_what_it_holds(api, tmp_path, monkeypatch):
    monkeypatch.setattr(query_log, "FLUSH_SECONDS", 3600)
    with api_without_ray(tmp_path / "store", query_log=True) as leaving:
        leaving.search("s", "apples")
    assert len(logged(api)) == 1


def test_feedback_adds_up_through_any_replica_and_only_in_the_searchs_scope(api, open_api, monkeypatch):
    monkeypatch.setattr(query_log, "FLUSH_SECONDS", 0.3)
    search_id = api.try_search("s", "apples").headers[HEADER]
    assert feedback(open_api(query_log=True), search_id, {"a": 1, "b": 2}).status_code == 204
    assert feedback(api, search_id, {"a": 0}).status_code == 204
    assert refusal(feedback(api, search_id, {"a": 9}, "other"))[:2] == (404, "search_not_found")
    assert [case.labels for case in logged(api)] == [{"a": 0, "b": 2}]


@pytest.mark.parametrize(
    ("search_id", "labels", "path"),
    [
        ("' OR 1=1 --", {"a": 1}, "search_id"),
        ("0" * 32, {}, "labels"),
        ("0" * 32, {"a": True}, "labels.a"),
        ("0" * 32, dict.fromkeys(map(str, range(1001)), 1), "labels"),
    ],
    ids=["id", "empty", "grade", "many"],
)
def test_bad_feedback_names_its_field(api, search_id, labels, path):
    assert refusal(feedback(api, search_id, labels)) == (422, "invalid_request", path)


def test_what_has_expired_is_ignored_at_once_and_removed_by_upkeep(api, open_api):
    brief = open_api(query_log={"retention_days": 1e-12})
    expired = brief.try_search("s", "secret").headers[HEADER]
    assert refusal(feedback(brief, expired, {"a": 1}))[1] == "search_not_found"
    api.search("s", "apples")
    assert len(logged(api)) == 1
    Upkeep(api.engine.store, Settings(jobs={"cleanup_grace": 0})).run_round()
    assert api.engine.store.queries.latest().count_rows() == 1
