"""A store of format 2 with all that it adds, and its export. Every later release must open both whole."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

from cluster.maintenance import purge
from cluster.writes import memory_facts
from tests.jobs.support import Bench
from tests.support import artifact_path, ok, scope_path

HERE = Path(__file__).parent
SETTINGS = {"shards": 1, "huge_scope_rows": 30}
SCOPES = "upgraded", "团队", "fleeting", "given", "huge"
ODD_ID = "https://wiki.example/差旅 政策"
LONG = (
    " ".join(f"Row {n} of the orchard has apples." for n in range(24)) + " Quinces ripen behind a shed." * 12
)
FIELDS = "id text kind tags metadata thread position author time expires revision created updated".split()  # noqa: SIM905
FILTERS = (
    {"author": "Ada", "tags": "fruit"},
    {"metadata.n": 1},
    {"metadata.n.m": {"$gte": 2}},
    {"expires": {"$exists": True}},
    {"time": {"$lt": "2025-06-01T00:00:00Z"}},
    {"id": ODD_ID},
)


def told_by(api):
    """Only fields that the format fixes, so that answers may gain others.

    Text is ranked by its scores, and vectors by their distances, since the ranks of equal cosines differ by processor.
    """
    keys = api.pages("/v1/keys")[0]
    told = {
        "keys": [[key[name] for name in ("id", "name", "role", "scopes", "scope_prefix")] for key in keys]
    }
    for scope in SCOPES:
        memories = api.memories(scope, order="id")
        told[scope] = own = {
            "ttl": ok(api.http.get(f"{scope_path(scope)}/settings")).get("ttl"),
            "memories": [[memory[name] for name in FIELDS] for memory in memories],
            "orders": [api.listed(scope, order=order) for order in ("-time", "created", "updated")],
            "filters": [api.listed(scope, where=where, order="id") for where in FILTERS],
        }
        for query in ("apples", "running ledger", "quinces"):
            own[f"text: {query}"] = _scores(api, scope, query, "text")
            if scope != "given":
                own[f"vector: {query}"] = _scores(api, scope, query, "vector")
        hits = api.find(scope, "quinces", mode="text", profile="classic")
        own["passages"] = {hit["id"]: [hit["passage"]["start"], hit["passage"]["end"]] for hit in hits}
    told["by a vector"] = api.found("given", vector=[1, 3, 0], profile="classic")
    told["history"] = api.read("团队", "revised").json()["revision"], _text_of(api, "团队", "revised", 1)
    return json.loads(json.dumps(told))


def _scores(api, scope, query, mode):
    admission = {"lexical_min_matched_terms": 1} if mode == "text" else {"min_semantic_similarity": 0.2}
    found = api.search(
        scope, query, mode=mode, profile="classic", include_scores=True, limit=100, admission=admission
    )
    return {hit["artifact_id"]: hit["scores"]["channels"][mode]["raw"] for hit in found}


def _text_of(api, scope, id_, revision):
    return ok(api.http.get(f"{artifact_path(scope, id_)}/revisions/{revision}"))["content"]["text"]


@pytest.fixture
def bench(tmp_path, open_api, mock, monkeypatch):
    shutil.copytree(HERE / "store", tmp_path / "store")
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)
    monkeypatch.setattr(memory_facts, "passage_ends", lambda text: [])  # the stored cut must be what counts
    return Bench(tmp_path, open_api, mock, **SETTINGS)


@pytest.fixture
def expected():
    expected = json.loads((HERE / "expected.json").read_text(encoding="utf-8"))
    for own in map(expected["told"].get, SCOPES):
        own |= {name: pytest.approx(scores, abs=1e-4) for name, scores in own.items() if ": " in name}
    return expected


def test_it_holds_all_that_the_format_adds(bench):
    rows = bench.rows()
    facts = [json.loads(row["body"]).get("memory") for row in rows if row["entry"] == "artifact"]
    assert None in facts
    assert {name for own in filter(None, facts) for name in own} >= {
        *("id", "has_time", "created", "updated", "text_changed", "expires", "passage_ends", "vector_digest")
    }
    erasures = Counter((r["scope_id"], r["seq"], r["body"] is None) for r in rows if r["entry"] == "erasure")
    assert {is_purged for (*_, is_purged), count in erasures.items() if count > 1} == {True, False}
    records = [json.loads(r["body"]) for r in rows if (r["scope_id"], r["entry"]) == ("upgraded", "scope")]
    assert [record.get("format") for record in records] == [None, 2]
    assert bench.record("huge").table["families"] == ["atomic-memory"]


def test_its_contents_and_rankings_are_as_they_were_also_after_upkeep_and_a_write(bench, expected):
    assert told_by(bench.api) == expected["told"]
    assert bench.command("compact")["erasures_purged"] == 4
    assert told_by(bench.server()) == expected["told"]
    assert not any(bench.traces_of(word) for word in ("expired", "replaced", "pending1"))

    bench.api.add("团队", *({"id": id_, "text": "again"} for id_ in (ODD_ID, "purged1", "expired", "taken")))
    revisions = {
        memory["id"]: memory["revision"] for memory in bench.api.memories("团队", where={"kind": "note"})
    }
    assert [revisions[id_] for id_ in (ODD_ID, "purged1", "expired", "taken")] == [2, 2, 2, 3]


def test_its_export_restores_alike(bench, expected):
    there = {"data": str(bench.folder / "restored"), "shards": 2}
    assert bench.command("restore", HERE / "export.jsonl", **there)["scopes"] == len(SCOPES)
    assert told_by(bench.server(**there)) == expected["told"]


def test_its_key_opens_its_prefix_and_its_log_replays(bench, expected):
    api = bench.server(auth=True)
    api.http.headers["Authorization"] = f"Bearer {expected['read key']}"
    assert [api.try_memories(scope, "list").status_code for scope in ("团队", "团伙", "huge")] == [
        200,
        200,
        403,
    ]
    done = bench.command("replay", "--out", bench.folder / "report")
    assert (done["queries"], done["labels_without_record"]) == (1, 0)
    assert [run["recall@10"] for run in done["runs"].values()] == [1, 1]
