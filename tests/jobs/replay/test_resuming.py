"""A replay or a tuning that was stopped goes on, and takes over nothing that is out of date."""

import json
import shutil

import pytest

from jobs.replay.labelled import labelled_cases
from jobs.replay.logged import logged_cases
from jobs.replay.replay import replay
from jobs.replay.running import _Runner
from jobs.tune import tune
from tests.failpoints import Killed
from tests.jobs.support import WORDS, notes
from tests.support import memory, ok

QUERIES = 100  # in tasks of 32, scope by scope


@pytest.fixture
def cases(bench):
    for scope in ("s0", "s1"):
        bench.api.batch(scope, *notes(40))
    rows = (
        {"_id": n, "scope": f"s{n % 2}", "text": f"{WORDS[n % 10]} {WORDS[n // 10]}"} for n in range(QUERIES)
    )
    (queries := bench.folder / "queries.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (qrels := bench.folder / "qrels.tsv").write_text("".join(f"{n}\tm{n % 40}\t1\n" for n in range(QUERIES)))
    return lambda _: labelled_cases(queries, qrels, "atomic-memory", ())


@pytest.fixture
def asked(monkeypatch):
    """The cases that were really run."""
    asked, run = [], _Runner.run
    monkeypatch.setattr(_Runner, "run", lambda runner, cases: asked.extend(cases) or run(runner, cases))
    return asked


def replaying(cases, out, profile="contextual"):
    return lambda job: replay(job, cases(job), ["classic", profile], None, None, None, out)


def kill(bench, work, at):
    def meanwhile(done):
        if done == at:
            raise Killed

    with pytest.raises(Killed):
        bench.job(work, meanwhile=meanwhile)


def figures_and_runs(out):
    return {path.name: path.read_text() for path in out.iterdir() if path.suffix != ".html"}


def test_a_replay_asks_only_the_rest_and_writes_the_same(bench, cases, asked):
    bench.job(replaying(cases, whole := bench.folder / "whole"))
    kill(bench, work := replaying(cases, out := bench.folder / "out"), at=64)
    (checkpoint,) = out.iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:-5])  # as a kill in the midst of a write leaves it
    asked.clear()
    assert (bench.job(work)["resumed"], len(asked)) == (63, QUERIES - 63)
    assert figures_and_runs(out) == figures_and_runs(whole)
    assert bench.job(work)["resumed"] == 0


def test_nothing_is_taken_over_for_a_changed_scope_profile_or_label(bench, cases):
    kill(bench, replaying(cases, out := bench.folder / "out"), at=64)

    def resumed(**changes):
        shutil.copytree(out, copy := bench.folder / "copy", dirs_exist_ok=True)
        return bench.job(replaying(cases, copy), **changes)["resumed"]

    assert resumed(jobs={"cpus": 3}) == 64
    assert resumed(weights={"lexical": 0.9, "vector": 0.1}) == 0
    with (bench.folder / "qrels.tsv").open("a") as qrels:
        qrels.write("0\tm7\t2\n")
    assert resumed() == 63
    bench.api.batch("s0", memory("late", "apples"))
    assert resumed() == 64 - QUERIES // 2


@pytest.mark.parametrize(("erases", "resumed"), [(False, 32), (True, 0)])
def test_logged_searches_outlast_a_write_but_not_an_erasure(bench, erases, resumed):
    api = bench.server(query_log=True)
    api.batch("s", *notes(5), memory("secret", "apples"))
    for _ in range(40):
        api.search("s", "apples")
    api.http.portal.call(api.engine.query_log.flush)
    work = replaying(lambda job: logged_cases(job.store, None, ()), out := bench.folder / "out")
    kill(bench, work, at=32)
    api.batch("s", memory("late", "apples"))
    if erases:
        ok(api.http.post("/v1/scopes/s/memories/delete", json={"ids": ["secret"]}))
    assert bench.job(work)["resumed"] == resumed
    assert ("secret" in (out / "classic.trec").read_text()) is not erases


def test_a_search_that_went_without_the_model_is_asked_again(bench, mock):
    api = bench.server(query_log=True)
    for scope in "st":
        api.add(scope, "apples")
    for _ in range(40):
        api.find("s", "apples", also=["t"])
    api.http.portal.call(api.engine.query_log.flush)
    work = replaying(lambda job: logged_cases(job.store, None, ()), bench.folder / "out")
    mock.faults.down = True
    kill(bench, work, at=32)
    mock.faults.down = False
    assert bench.job(work)["resumed"] == 0


def test_a_tuning_goes_on_after_its_fit_and_finds_the_same(bench, cases, asked, monkeypatch):
    monkeypatch.setattr("jobs.tune.WEIGHT_STEPS", 1)

    def tuning(name):
        return lambda job: tune(job, cases(job), "contextual", None, None, "tuned", bench.folder / name)

    whole = bench.job(tuning("whole.yaml"))
    asked.clear()
    kill(bench, tuning("out.yaml"), at=96)  # which the fit, on half of them, does not reach
    before = len(asked)
    again = bench.job(tuning("out.yaml"))
    assert (again["resumed"], len(asked) - before) == (whole["tuning"]["queries"] + 96, QUERIES - 96)
    assert all(again[name] == whole[name] for name in ("winner", "tuning", "held_out", "gain"))
    assert list(bench.folder.glob(".*")) == []
