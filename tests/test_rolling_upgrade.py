"""The last release of format 1 and this one on one store. The old one answers rightly or with an error."""

import json
import time
from contextlib import suppress

import pytest

from cluster.maintenance import purge
from cluster.store import Store
from tests.format_2.last_release import COMMIT, Refused, is_at_hand, last_release, unpack
from tests.format_2.test_format_2 import LONG, ODD_ID
from tests.jobs.support import Bench, notes
from tests.support import artifact_path, memory, ok, scope_path

pytestmark = pytest.mark.slow

PAST = "2001-01-01T00:00:00Z"
HUGE_ROWS = 40
SIZES = {"small": 12, "huge": 45}
UPKEEP = "[(keeper.run_round(), keeper.run_slow_round()) for _ in range(3)]"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    if not is_at_hand():
        pytest.skip(f"this checkout lacks the commit {COMMIT}; `git fetch --unshallow` gets it")
    return unpack(tmp_path_factory.mktemp("last-release"))


@pytest.fixture
def old(source, tmp_path, mock, monkeypatch):
    """It makes the store, and its keeper is running."""
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)
    settings = Bench(tmp_path, lambda *_, **__: None, mock, shards=1, huge_scope_rows=HUGE_ROWS).settings
    with last_release(source, settings) as old:
        old.api = old.server()
        for scope, size in SIZES.items():
            old.api.batch(scope, *notes(size))
            old.api.batch(scope, memory("m0", "apples revised"))
        old.run("(keeper := Upkeep(Store(settings['data']), Settings(**settings)))")
        old.run(UPKEEP)
        yield old


@pytest.fixture
def bench(old, tmp_path, open_api, mock):
    bench = Bench(tmp_path, open_api, mock, shards=1, huge_scope_rows=HUGE_ROWS)
    assert bench.record("huge").table
    return bench


def answers(api, scope):
    """By question. An error of the server is None."""

    def answer(response, part):
        return None if response.status_code >= 500 else part(ok(response)) if response.is_success else 404

    def ranking(body):
        return {
            hit["artifact_id"]: round(hit["scores"]["channels"][mode]["raw"], 4) for hit in body["results"]
        }

    told = {}
    for mode in ("text", "vector"):
        found = api.try_search(scope, "apples", mode=mode, include_scores=True, limit=100, profile="classic")
        told[mode] = answer(found, ranking)
    listing = api.http.get(f"{scope_path(scope)}/artifacts/atomic-memory", params={"limit": 100})
    told["listing"] = answer(listing, lambda body: {(a["artifact_id"], a["revision"]) for a in body["items"]})
    for id_ in ("m0", "m1", "m3", "m10", "new"):
        told[id_] = answer(api.read(scope, id_), lambda body: (body["revision"], body["content"]["text"]))
    told["history"] = answer(
        api.http.get(f"{artifact_path(scope, 'm0')}/revisions/1"), lambda body: body["revision"]
    )
    return told


def check(bench, *old_servers, may_fail=()):
    for scope in SIZES:
        right = answers(bench.server(), scope)
        assert None not in right.values()
        assert answers(bench.api, scope) == right
        for server in old_servers:
            told = answers(server, scope)
            assert {
                name: right[name] if own is None and scope in may_fail else own for name, own in told.items()
            } == right


def test_reading_leaves_the_store_to_both_and_a_write_keeps_the_old_one_from_starting(old, bench):
    for scope in SIZES:
        bench.api.find(scope, "apples", also=["missing"], where={"thread": "t0"})
        old.api.batch(scope, memory("m0", "apples once more"), memory("new", "apples new"))
        assert bench.api.memories(scope, ids=["m0"])[0]["time"] is None
    check(bench, old.api, old.server())
    bench.api.add("other", "pears")
    with pytest.raises(Refused, match="has format 2"):
        old.server()
    check(bench, old.api)


@pytest.mark.parametrize("keeper", ["old", "new"])
def test_the_old_one_follows_erasures_and_writes_on_top_of_them(old, bench, keeper):
    asleep, cold = old.server(), old.server()
    check(bench, old.api, asleep)
    for scope in SIZES:
        assert bench.api.delete(scope, ids=["m0", "m1", "m10"]) == 3
    check(bench, old.api)
    for scope in SIZES:
        old.api.batch(scope, memory("m0", "apples again"), memory("new", "apples new"))
        old.api.http.delete(artifact_path(scope, "m3")).raise_for_status()
    check(bench, old.api)
    old.run(UPKEEP) if keeper == "old" else bench.upkeep()
    # A purge gives a huge scope a new vector table, and so a new record.
    check(bench, old.api, asleep, cold, may_fail=["huge"] if keeper == "new" else [])
    for scope, size in SIZES.items():
        ids = {f"m{n}" for n in range(size)} - {"m1", "m3", "m10"} | {"new"}
        assert set(bench.server().listed(scope)) == ids
        assert "m0" in bench.server().found(scope, "apples again", mode="vector")
    assert not bench.traces_of("number10")


WRITES = {
    "add": lambda api, scope: api.add(scope, {"id": "new", "text": LONG}, {"id": ODD_ID, "text": "apples"}),
    "expire": lambda api, scope: api.update(scope, {"expires": PAST}, ids=["m0", "m10"]),
    "ttl": lambda api, scope: ok(api.http.put(f"{scope_path(scope)}/settings", json={"ttl": 60})),
    "forget": lambda api, scope: ok(api.try_forget(scope, "m10")),
}


@pytest.mark.parametrize("write", WRITES)
def test_the_old_one_refuses_a_scope_that_this_one_wrote_and_its_keeper_loses_nothing(old, bench, write):
    asleep, cold = old.server(), old.server()
    check(bench, old.api, asleep)
    for scope in SIZES:
        old.api.batch(scope, memory("m1", "apples by the old one"))
        WRITES[write](bench.api, scope)
        assert old.api.try_batch(scope, memory("m0", "lost")).status_code == 500
        assert old.api.http.delete(artifact_path(scope, "m0")).status_code == 500
    check(bench, old.api, may_fail=SIZES)
    for scope in SIZES:
        bench.api.add(scope, {"id": "m0", "text": "apples taken"})
        assert bench.api.delete(scope, ids=["m3", "m4"]) == 2
    before = [(bench.api.memories(scope), answers(bench.api, scope)) for scope in SIZES]
    old.api.batch("mate", *notes(3))
    for upkeep in (lambda: old.run(UPKEEP), bench.upkeep, lambda: old.run(UPKEEP)):
        upkeep()
        assert [(bench.server().memories(scope), answers(bench.api, scope)) for scope in SIZES] == before
        check(bench, old.api, may_fail=SIZES)
    check(bench, asleep, cold, may_fail=SIZES)
    assert answers(old.api, "mate") == answers(bench.api, "mate")
    assert not bench.traces_of('number3"')


def test_a_scope_that_is_erased_and_made_again_by_the_other_release(old, bench):
    check(bench, old.api)
    for scope in SIZES:
        bench.api.add(scope, {"id": "new", "text": "apples secret"})
        bench.api.http.delete(scope_path(scope)).raise_for_status()
    check(bench, old.api)
    for scope in SIZES:
        old.api.batch(scope, memory("m0", "apples anew"))
    old.run(UPKEEP)
    check(bench, old.api)
    bench.upkeep()
    assert ([bench.server().listed(scope) for scope in SIZES], bench.traces_of("secret")) == (
        [["m0"]] * 2,
        set(),
    )


JOBS = {
    "retokenize": "bench.job(retokenize, [{scope!r}], meanwhile=once(pause), analyzer='plain')",
    "backfill": "bench.job(backfill, 'new', True, [{scope!r}], meanwhile=once(pause))",
    "ingest": "bench.job(ingest, [{rows!r}], RowFormat(scope_id={scope!r}), meanwhile=once(pause))",
}


@pytest.mark.parametrize("scope", SIZES)
@pytest.mark.parametrize("job", JOBS)
def test_an_old_job_that_is_under_way_stops_and_can_be_run_again(old, bench, job, scope):
    rows = bench.folder / "rows.jsonl"
    rows.write_text("".join(json.dumps({"id": f"m{n}", "text": f"apples row{n}"}) + "\n" for n in range(12)))
    assert old.run(JOBS[job].format(scope=scope, rows=str(rows))) == "paused"
    bench.api.add(scope, {"id": "m9", "text": LONG, "ttl": 3600}, {"id": "new", "text": LONG + " Plums."})
    written = bench.rows()
    with pytest.raises(Refused, match="unexpected keyword"):
        old.run()
    assert bench.rows() == written

    flags = {"retokenize": ["--analyzer", "plain"], "backfill": ["--embedding", "new"], "ingest": [rows]}[job]
    bench.command(job, *flags, "--scope", scope)
    for mode in ("text", "vector"):
        assert "new" in bench.api.found(scope, "quinces ripen behind a shed", mode=mode)
    assert len(bench.api.listed(scope)) == SIZES[scope] + 1


def test_an_old_compact_that_is_under_way_loses_nothing(old, bench):
    for scope in SIZES:
        old.api.batch(scope, memory("m1", "apples by the old one"))
    assert old.run("bench.job(compact, (), (), meanwhile=once(pause))") == "paused"
    for scope in SIZES:
        bench.api.add(scope, {"id": "new", "text": LONG})
        bench.api.delete(scope, ids=["m3", "m4"])
    before = [answers(bench.api, scope) for scope in SIZES]
    with suppress(Refused):
        old.run()
    assert [answers(bench.server(), scope) for scope in SIZES] == before
    check(bench, old.api, may_fail=SIZES)


@pytest.mark.parametrize(
    ("erasure", "finish"),
    [("by the old one", "upkeep"), ("by this one", "compact"), ("of the scope", "upkeep")],
)
def test_a_search_of_several_scopes_goes_though_the_old_keeper_purged_the_erasure(
    old, bench, erasure, finish
):
    api = bench.server(query_log=True)
    api.add("me", "apples")

    def search(labels, **options):
        id_ = ok(api.try_memories("me", "search", query="apples", **options))["search_id"]
        api.http.post("/v1/scopes/me/feedback", json={"search_id": id_, "labels": labels}).raise_for_status()
        return id_

    alone, _ = search({"m1": 1}), search({"m2": 1}, also=["small"])
    search({"m0": 1}, also=["small"], where={"id": "none"})
    unaffected = search({"m2": 1}, also=["huge"])
    if erasure == "by this one":
        api.delete("small", ids=["m0"])
    else:
        old.api.http.delete(
            scope_path("small") if erasure == "of the scope" else artifact_path("small", "m0")
        )
    old.run(UPKEEP)
    assert not any(row["body"] for row in bench.rows() if row["entry"] == "erasure")
    bench.upkeep() if finish == "upkeep" else bench.command("compact")
    rows = Store(bench.settings["data"]).queries.latest().to_table().to_pylist()
    assert sorted(row["search_id"] for row in rows) == [alone, alone, unaffected, unaffected]


def test_the_old_one_honours_a_revocation_and_opens_nothing_to_a_key_that_it_cannot_read(old, bench):
    def status(key, scope="small"):
        return guarded.http.get(
            scope_path(scope), headers={"Authorization": f"Bearer {key['token']}"}
        ).status_code

    first, second = (ok(bench.api.post("keys", scopes=["small"]), 201) for _ in range(2))
    guarded = old.server(auth=True)
    assert [status(first), status(second), status(first, "huge")] == [200, 200, 403]
    bench.api.http.delete(f"/v1/keys/{first['id']}").raise_for_status()
    assert eventually(lambda: status(first) == 401)
    prefixed = ok(bench.api.post("keys", scope_prefix="sm"), 201)
    bench.api.http.delete(f"/v1/keys/{second['id']}").raise_for_status()
    assert eventually(lambda: status(second) != 200)
    assert 200 not in (status(prefixed, "huge"), status(first))


def eventually(holds):
    deadline = time.monotonic() + 15
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.2)
    return holds()
