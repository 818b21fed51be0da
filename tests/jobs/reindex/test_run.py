"""What retokenize and backfill promise alike."""

from collections import Counter
from typing import NamedTuple

import pytest

from jobs.backfill import Embedding, backfill
from jobs.compact import compact
from jobs.retokenize import Analysis, retokenize
from tests.failpoints import Killed
from tests.jobs.support import notes, once
from tests.support import memory, ok, skill, topic


class Change(NamedTuple):
    bench: object
    reindexing: type
    there: dict
    """The settings under which scopes are made as the job leaves them."""

    def run(self, back=False, only=(), **options):
        if self.reindexing is Analysis:
            return self.bench.job(retokenize, only, analyzer="standard" if back else "plain", **options)
        return self.bench.job(backfill, "old" if back else "new", True, only, **options)

    def has_arrived(self, scope):
        record = self.bench.record(scope)
        return (
            record.analyzer == "plain-1"
            if self.reindexing is Analysis
            else (record.model_name, record.width) == ("new", 24)
        )


@pytest.fixture(params=["retokenize", "backfill"])
def change(request, bench, monkeypatch):
    reindexing, there = (
        (Analysis, {"analyzer": "plain"})
        if request.param == "retokenize"
        else (Embedding, {"embedding": "new"})
    )
    monkeypatch.setattr(reindexing, "task_sizes", (10, 10))
    return Change(bench, reindexing, there)


def test_a_moved_scope_answers_as_one_made_that_way_and_keeps_its_history(change, bench):
    for api, scope in ((bench.api, "moved"), (bench.server(**change.there), "native")):
        api.batch(
            scope,
            *notes(30),
            memory("layered", "x", layers={"l0": "apples"}),
            topic("t", detail="apples " * 900),
        )
        api.batch(scope, memory("m1", "apples revised"), skill("k", "apples"))
        ok(api.try_forget(scope, "m2"))
        ok(api.try_govern(scope, "k", "deprecated"))
    before = bench.answers("moved")
    written = [row for row in bench.rows() if row["entry"] == "artifact"]

    assert change.run()["scopes"] == 1
    assert change.has_arrived("moved")
    assert (
        before != bench.answers("moved") == bench.answers("native") == bench.answers("moved", bench.server())
    )
    assert [row for row in bench.rows() if row["entry"] == "artifact"] == written
    assert ok(bench.api.http.get("/v1/scopes/moved/artifacts/atomic-memory/m1/revisions/1"))["revision"] == 1
    assert bench.api.ids("moved", "apples", family="topic-memory") == ["t"]
    ok(bench.api.try_govern("moved", "k", "active", generation=1))
    assert bench.api.ids("moved", "apples", family="skill") == ["k"]


def test_no_search_sees_a_scope_half_moved(change, bench):
    bench.api.batch("s", *notes(35))
    before, seen = bench.answers("s"), []
    change.run(meanwhile=lambda _: seen.append(bench.answers("s")))
    assert seen == [before] * 4


@pytest.mark.parametrize("late", [1, 40], ids=["a-trickle", "a-burst"])
def test_writes_and_scopes_that_arrive_during_the_job_are_covered(change, bench, late):
    native = bench.server(**change.there)

    def write(*artifacts, scope="s"):
        bench.api.batch(scope, *artifacts)
        native.batch(f"native {scope}", *artifacts)

    def meanwhile(done):
        if done <= 30:
            write(
                *notes(late, 100 * done),
                memory("m0", f"apples {done}"),
                memory("m29", "pears", tags=[str(done)]),
            )
        if done == 10:
            write(*notes(5), scope="newcomer")

    write(*notes(30))
    assert change.run(meanwhile=meanwhile)["failed"] == 0
    for scope in ("s", "newcomer"):
        assert change.has_arrived(scope)
        assert bench.answers(scope) == bench.answers(f"native {scope}")
    assert max(Counter((r["scope_id"], r["seq"], r["artifact_id"]) for r in bench.rows()).values()) == 1


def test_a_scope_that_outpaces_the_job_is_named_and_stays(change, bench, monkeypatch):
    monkeypatch.setattr("jobs.reindex.sweep.CATCH_UPS", 2)
    bench.api.batch("s", *notes(15))
    done = change.run(meanwhile=lambda done: bench.api.batch("s", *notes(20, 100 * done)))
    assert [(f["scope"], "faster" in f["reason"]) for f in done["failures"]] == [("s", True)]
    assert not change.has_arrived("s")


def test_a_stopped_job_goes_on_and_a_finished_one_changes_nothing(change, bench):
    bench.api.batch("s", *notes(50))

    def kill(done):
        if done == 30:
            raise Killed

    with pytest.raises(Killed):
        change.run(meanwhile=kill)
    (stopped,) = bench.command("status")["jobs"]
    assert (stopped["state"], stopped["done"], stopped["total"]) == ("interrupted", 30, 50)
    assert not change.has_arrived("s")
    assert change.run()["records"] == 20
    files = bench.files()
    third = change.run()
    assert (third["records"], third["scopes"], bench.files()) == (0, 0, files)


def test_going_back_makes_only_what_was_written_since(change, bench):
    bench.api.batch("s", *notes(25))
    bench.api.batch("stays", *notes(26))
    change.run(only=["s"])
    assert not change.has_arrived("stays")
    bench.api.batch("s", *notes(1, 25))
    assert change.run(back=True)["records"] == 1
    assert bench.answers("s") == bench.answers("stays")


def test_after_a_drop_going_back_makes_everything_again(change, bench):
    bench.api.batch("s", *notes(25))
    before = bench.answers("s")
    change.run()
    after = bench.answers("s")
    assert bench.job(compact, ["previous"], ())["scopes_with_drops"] == 1
    producers = {row[change.reindexing.producer_column] for row in bench.rows()} - {None}
    assert producers == {getattr(bench.record("s"), change.reindexing.producer_column)}
    assert bench.answers("s") == bench.answers("s", bench.server()) == after
    assert change.run(back=True)["records"] == 25
    assert bench.answers("s") == bench.answers("s", bench.server()) == before


def test_a_drop_that_comes_between_keeps_the_scope_from_going_back_to_nothing(change, bench, failpoints):
    bench.api.batch("s", *notes(5))
    change.run()
    bench.api.batch("s", *notes(1, 5))
    failpoints.once("reindex.before_make", lambda: bench.job(compact, ["previous"], ()))
    assert "compact" in change.run(back=True)["failures"][0]["reason"]
    assert change.has_arrived("s")


def test_two_jobs_and_a_compaction_on_one_scope_all_succeed(change, bench):
    bench.api.batch("s", *notes(40))
    bench.server(**change.there).batch("native", *notes(40))
    inner = []
    outer = change.run(meanwhile=once(lambda: inner.extend([change.run(), bench.job(compact, [], ())])))
    assert [done["failed"] for done in (outer, *inner)] == [0, 0, 0]
    assert bench.answers("s") == bench.answers("s", bench.server()) == bench.answers("native")


def test_a_bad_record_is_named_and_holds_back_only_its_scope(change, bench, failpoints):
    bench.api.batch("bad", *notes(15), memory("odd", "poison"), *notes(10, 15))
    bench.api.batch("good", *notes(5))

    def refuse_poison(records):
        assert not any("poison" in passages[0].lexical for passages in records), "cannot be made"

    failpoints.on("reindex.before_make", refuse_poison)
    command = (
        ["retokenize", "--analyzer", "plain"]
        if change.reindexing is Analysis
        else ["backfill", "--embedding", "new"]
    )
    result = bench.try_command(*command)
    assert result.exit_code == 1
    assert "scope 'bad', family 'atomic-memory', id 'odd'" in result.stderr
    assert "30 records" in result.stdout
    assert (change.has_arrived("bad"), change.has_arrived("good")) == (False, True)
    ok(bench.api.try_forget("bad", "odd"))
    assert (bench.command(*command)["records"], change.has_arrived("bad")) == (0, True)


def test_an_empty_scope_moves_too(change, bench):
    scope = bench.api.new_scope()
    change.run()
    bench.api.batch(scope, *notes(3))
    assert change.has_arrived(scope)


@pytest.mark.parametrize("command", ["retokenize", "backfill", "compact"])
def test_an_unknown_scope_is_refused(bench, command):
    result = bench.try_command(command, "--scope", "nobody")
    assert (result.exit_code, result.stderr) == (2, "error: there is no scope 'nobody'\n")


def test_writers_that_do_not_wait_for_the_last_few_cost_no_work(change, bench, monkeypatch, failpoints):
    monkeypatch.setattr("cluster.store.folder.TURN_SECONDS", 0)
    bench.api.batch("s", *notes(3))
    made = []

    def write_meanwhile(records):
        made.extend(records)
        if len(made) < 6:
            bench.api.batch("s", *notes(1, len(made)))

    failpoints.on("reindex.before_make", write_meanwhile)
    assert (change.run()["records"], len(made), change.has_arrived("s")) == (6, 6, True)
