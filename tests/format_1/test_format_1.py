"""A store of format 1 with every kind of record, which every later release must open whole."""

import json
import shutil
from pathlib import Path

import pytest

from tests.jobs.support import Bench
from tests.mock_models import mock_models
from tests.support import artifact_path, memory, ok, scope_path

HERE = Path(__file__).parent
SETTINGS = {"shards": 1, "huge_scope_rows": 40}
FAMILIES = "atomic-memory", "topic-memory", "experience", "skill"


def told_by(bench):
    api = bench.server()
    told = {"keys": api.pages("/v1/keys")}
    for scope in api.pages("/v1/scopes")[0]:
        id_ = scope["scope_id"]
        told[id_] = [scope, ok(api.http.get(f"{scope_path(id_)}/settings")), bench.answers(id_, api)]
        told[id_] += [ok(api.post("skill/library", scope_id=id_, include_deprecated=True))]
        for family in FAMILIES:
            found = api.search(
                id_,
                "apples running ledger",
                family=family,
                include_scores=True,
                admission={"lexical_min_matched_terms": 1},
            )
            told[id_] += [[(own["artifact_id"], round(own["scores"]["retrieval"], 6)) for own in found]]
            for head in api.pages(f"{scope_path(id_)}/artifacts/{family}")[0][:8]:
                path = artifact_path(id_, head["artifact_id"], family)
                told[path] = [
                    ok(api.http.get(path, params={"include_details": True})),
                    api.pages(f"{path}/revisions"),
                ]
    return json.loads(json.dumps(told))


def with_ties_settled(bench, told):
    """Cosines that are equal on paper differ in their last bit, by the processor's order of adding them up.

    So the vector channel's ranks are compared by the distances that stand at them, and what is fused from
    them by its winner. What `contextual` answered is left out, since that profile has no fixed scores.
    """
    api, settled = bench.server(), dict(told)
    for scope in api.pages("/v1/scopes")[0]:
        id_ = scope["scope_id"]
        answers = list(told[id_][2])
        for first, query in ((0, "apples running"), (6, "deploy 数据库 ledger")):
            found = api.search(id_, query, mode="vector", profile="classic", include_scores=True, limit=100)
            distances = {own["artifact_id"]: own["scores"]["channels"]["vector"]["raw"] for own in found}
            vector, hybrid = first + 2, first + 4
            ranked, degraded = answers[vector]
            answers[vector] = [(round(distances[hit], 4), score) for hit, score in ranked], degraded
            ranked, degraded = answers[hybrid]
            answers[hybrid] = [hit for hit, _ in ranked[:1]], len(ranked), degraded
        others = list(told[id_][3:])
        if told[id_][1]["profile"] == "contextual":
            others[1] = None
        settled[id_] = [*told[id_][:2], answers[::2], *others]
    return settled


@pytest.fixture
def bench(tmp_path, open_api):
    shutil.copytree(HERE / "store", tmp_path / "store")
    with mock_models() as mock:
        yield Bench(tmp_path, open_api, mock, **SETTINGS)


@pytest.fixture
def expected():
    return json.loads((HERE / "expected.json").read_text(encoding="utf-8"))


def test_it_holds_every_kind_of_record(bench):
    rows = bench.rows()
    assert {row["entry"] for row in rows} == {"scope", "artifact", "passages", "erasure", "moved"}
    assert {row["state"] for row in rows} == {None, "active", "forgotten", "deprecated", "retired"}
    assert {row["family"] for row in rows} == {"", *FAMILIES}
    assert {name.split("-")[0] for name in bench.tables("")} == {
        *("store", "shard", "scope", "vectors"),
        *("keys", "analyzers", "jobs", "queries"),
    }


def test_its_contents_and_rankings_are_as_they_were_also_after_upkeep_and_a_write(bench, expected):
    told = told_by(bench)
    for key in expected["told"]["keys"][0]:
        key |= {"name": None, "scope_prefix": None}  # that release's listing lacked them
    assert with_ties_settled(bench, told) == with_ties_settled(bench, expected["told"])
    assert bench.command("compact")["erasures_purged"] == 1
    assert told_by(bench) == told
    assert bench.api.batch("团队", memory("m0", "again")) == [3]


def test_its_key_opens_its_scope_and_its_log_replays(bench, expected):
    api = bench.server(auth=True)
    api.http.headers["Authorization"] = f"Bearer {expected['read key']}"
    assert [api.try_search(scope, "apples").status_code for scope in ("huge", "团队")] == [200, 403]
    bench.command("replay", "--out", bench.folder / "report")
    assert " full " in (bench.folder / "report/@default.trec").read_text()
