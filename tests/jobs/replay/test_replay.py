import json
import re

import pytest

from tests.jobs.support import WORDS, notes
from tests.support import memory, ok, skill, topic

HEADER = "X-Scopefuse-Search-ID"


def trec(path):
    run = {}
    for line in path.read_text("utf-8").splitlines():
        query_id, _, artifact_id, _, score, _ = line.split()
        run.setdefault(query_id, []).append((artifact_id, pytest.approx(float(score), abs=1e-12)))
    return run


@pytest.fixture
def out(bench):
    return bench.folder / "out"


@pytest.fixture
def labelled(bench):
    """The flags that name a labelled set over two scopes."""
    for scope in ("s0", "s1"):
        bench.api.batch(scope, *notes(60))
    queries = [
        {"_id": n, "scope": f"s{n % 2}", "text": f"{WORDS[n % 10]} {WORDS[n // 4]}"} for n in range(40)
    ]
    (bench.folder / "queries.jsonl").write_text("".join(json.dumps(query) + "\n" for query in queries))
    qrels = [f"{n}\tm{(n * step) % 60}\t{step % 3}\n" for n in range(38) for step in (1, 2, 3, 11)]
    (bench.folder / "qrels.tsv").write_text("query-id\tcorpus-id\tscore\n" + "".join(qrels))
    return "--queries", bench.folder / "queries.jsonl", "--qrels", bench.folder / "qrels.tsv"


def test_a_log_replays_as_it_was_served_whatever_came_later(bench, out):
    api, served = bench.server(query_log=True), {}

    def search():
        for options in (
            {"mode": "text"},
            {"mode": "hybrid", "profile": "contextual", "query": "apples today"},
            {"mode": "hybrid", "fusion": {"method": "bm25_scored"}, "filters": {"thread": "t1"}},
            {"family": "topic-memory"},
        ):
            response = api.try_search("s", **{"query": "apples running", "include_scores": True} | options)
            served[response.headers[HEADER]] = [
                (r["artifact_id"], r["scores"]["retrieval"]) for r in ok(response)["results"]
            ]

    api.batch("s", *notes(10), topic("t", "apples"), embed=False)
    for step in (
        lambda: api.batch("s", *notes(10, 10)),
        lambda: bench.command("backfill"),
        lambda: api.batch("s", memory("m0", "pears"), memory("new", "apples running")),
        lambda: bench.command("retokenize", "--analyzer", "plain"),
        lambda: bench.command("backfill", "--embedding", "new"),
        lambda: api.try_forget("s", "new"),
        lambda: bench.command("compact"),
    ):
        search()
        step()
    api.http.portal.call(api.engine.query_log.flush)

    done = bench.command("replay", "--out", out)
    assert served == trec(out / "@default.trec") == trec(out / "@served.trec")
    assert (done["queries"], done["runs"]["@default"]["movement"]["same_scores"]) == (28, 1)
    moved = bench.command("replay", "--profile", "contextual", "--out", out)["runs"]["contextual"]
    assert (moved["movement"]["same_order"] < 1, "ndcg@10" in moved) == (True, False)
    assert "moved most" in (out / "report.html").read_text("utf-8")

    bench.command("compact", "--drop-previous")
    done = bench.command("replay", "--out", out)
    assert (done["queries"], done["skipped"], done["runs"]["@default"]["movement"]["same_scores"]) == (
        9,
        19,
        1,
    )


def test_feedback_labels_a_replay_and_markup_stays_text(bench, out):
    api, markup = bench.server(query_log=True), "<script>alert(1)</script>"
    scope = "<img src=x onerror=alert(1)>"
    api.batch(scope, memory("<b>", f"apples {markup}"), memory("wanted", "apples"))
    search_id = api.try_search(
        scope, f"{markup} pears plums apples", admission={"lexical_coverage": 0.5}
    ).headers[HEADER]
    api.http.post(
        f"/v1/scopes/{scope}/feedback", json={"search_id": search_id, "labels": {"<b>": 1, "gone": 1}}
    )
    done = bench.command(
        "replay",
        "--profile",
        "strict",
        "--limit",
        1,
        "--out",
        out,
        profiles={"strict": {"min_score_ratio_uncalibrated": 1}},
    )
    assert (done["runs"]["@served"]["recall@1"], done["labels_without_record"]) == (0.5, 1)

    api.batch(scope, memory("c", "x"))
    (queries := bench.folder / "q.jsonl").write_text(
        json.dumps(
            {
                "_id": "<i> 1",
                "scope": scope,
                "text": f"{markup} apples plums",
            }
        )
    )
    bench.command(
        "replay",
        "--queries",
        queries,
        "--mode",
        "text",
        "--profile",
        "classic",
        "--profile",
        "loose",
        "--out",
        out,
        profiles={"loose": {"admission": {"lexical_coverage": 0, "lexical_min_matched_terms": 1}}},
    )
    report = (out / "report.html").read_text("utf-8")
    assert report.count("&lt;script&gt;alert(1)") >= 2
    assert not re.search("<script|<img|<i>|https?:", report)
    assert list(trec(out / "classic.trec")) == ["<i>%201"]


def test_a_labelled_set_ranks_as_the_server_does_and_scores_as_ranx_does(bench, labelled, out, monkeypatch):
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)  # compiling ranx takes a minute
    from ranx import Qrels, Run, evaluate

    done = bench.command(
        "replay", *labelled, "--profile", "classic", "--profile", "contextual", "--limit", 5, "--out", out
    )
    assert json.loads((out / "metrics.json").read_text())["runs"] == done["runs"]
    assert (done["queries"], done["labelled_queries"]) == (40, 38)
    labels = {}
    for line in labelled[3].read_text().splitlines()[1:]:
        query_id, artifact_id, grade = line.split()
        labels.setdefault(query_id, {})[artifact_id] = int(grade)
    metrics = ["recall@5", "ndcg@5", "mrr@5"]
    for profile, figures in done["runs"].items():
        run = Run.from_file(str(out / f"{profile}.trec"), "trec")
        expected = evaluate(Qrels(labels), run, metrics, make_comparable=True)
        assert {metric: figures[metric] for metric in metrics} == pytest.approx(expected)
        served = bench.api.search(
            "s1", f"{WORDS[7]} {WORDS[1]}", mode="hybrid", profile=profile, limit=5, include_scores=True
        )
        assert [(r["artifact_id"], r["scores"]["retrieval"]) for r in served] == trec(
            out / f"{profile}.trec"
        )["7"]
    gain = done["runs"]["contextual"]["gain"]["ndcg@5"]
    difference = done["runs"]["contextual"]["ndcg@5"] - done["runs"]["classic"]["ndcg@5"]
    assert gain["low"] < gain["mean"] == pytest.approx(difference) and gain["mean"] < gain["high"]


def test_profiles_that_differ_only_in_fusion_share_one_retrieval(bench, labelled, out, mock, failpoints):
    profiles = {method: {"fusion": method} for method in ("rrf", "score_max", "z_sum")}
    for name in profiles:
        bench.command("replay", *labelled, "--profile", name, "--out", bench.folder / name, profiles=profiles)
    asked = failpoints.record("lexical.before_search")
    mock.requests.clear()
    bench.command(
        "replay", *labelled, *(f"--profile={name}" for name in profiles), "--out", out, profiles=profiles
    )
    assert len(asked) == sum(len(request.body["input"]) for request in mock.requests) == 40
    for name in profiles:
        assert (out / f"{name}.trec").read_text() == (bench.folder / name / f"{name}.trec").read_text()


def test_a_prepared_model_ranks_as_it_will_after_the_switch(bench, labelled, out):
    trying = "replay", *labelled, "--profile", "contextual", "--out", out
    bench.command("backfill", "--embedding", "new", "--no-switch", "--scope", "s0")
    partly = bench.try_command(*trying, "--embedding", "new")
    assert (partly.exit_code, partly.stderr.count("scope 's1'"), "Replayed 20" in partly.stdout) == (
        1,
        20,
        True,
    )
    bench.command("backfill", "--embedding", "new", "--no-switch")
    assert bench.command(*trying, "--embedding", "new")["baseline"] == "contextual@current"
    prepared = (out / "contextual.trec").read_text()
    assert trec(out / "contextual.trec") != trec(out / "contextual@current.trec")
    bench.command("backfill", "--embedding", "new")
    bench.command(*trying)
    assert (out / "contextual.trec").read_text() == prepared


def test_a_prepared_model_serves_searches_that_were_logged_before_it(bench, out):
    api = bench.server(query_log=True)
    api.batch("s", *notes(20))
    api.search("s", "apples running", mode="vector")
    api.http.portal.call(api.engine.query_log.flush)
    bench.server(embedding="new").batch("native", *notes(20))
    api.batch("s", memory("later", "apples running"))
    bench.command("backfill", "--embedding", "new", "--no-switch")
    bench.command("replay", "--embedding", "new", "--out", out)
    (replayed,) = trec(out / "@default.trec").values()
    assert [id_ for id_, _ in replayed] == bench.api.ids("native", "apples running", mode="vector") != []


def test_labels_that_match_nothing_are_counted(bench, labelled, out):
    labelled[3].write_bytes(b"\xef\xbb\xbf0\tm1\t1\r\n\r\n0\tgone\t1.0\r\nnobody\tm1\t1\r\nnobody\tm2\t1\r\n")
    result = bench.try_command("replay", *labelled, "--out", out)
    assert result.exit_code == 0
    assert re.findall(r"match no (\w+).*: (\d+)", result.stderr) == [("query", "2"), ("record", "1")]


@pytest.mark.parametrize(
    ("file", "content", "flags", "cause"),
    [
        (3, "a\tb\t1\na b 1\n", [], "qrels.tsv, line 2: must hold"),
        (3, "query-id\tcorpus-id\tscore\n", [], "holds no label"),
        (1, '{"_id": 1, "text": "q"}', [], "line 1: scope: is missing"),
        (1, '{"_id": 1, "text": " "}', ["--scope", "s0"], "line 1: text: "),
        (1, '{"_id": 1, "text": "q"}\n' * 2, ["--scope", "s0"], "line 2: _id: '1' is repeated"),
        (1, None, ["--profile", "best"], "classic, contextual"),
        (1, None, ["--scope", "nobody"], "no query of that scope"),
    ],
)
def test_bad_input_is_named_before_anything_is_asked(bench, labelled, out, file, content, flags, cause):
    if content:
        labelled[file].write_text(content)
    result = bench.try_command("replay", *labelled, *flags, "--out", out)
    assert (result.exit_code, cause in result.stderr, out.exists()) == (2, True, False), result.stderr


def test_flags_fit_each_logged_search_and_make_no_gain_by_themselves(bench, out):
    api = bench.server(query_log=True)
    api.batch("s", *notes(30), topic("t", "apples"), skill("k", "apples"))
    for family in ("atomic-memory", "topic-memory", "skill"):
        api.search("s", "apples", family=family, limit=3, mode="text" if family == "skill" else "hybrid")
    api.http.portal.call(api.engine.query_log.flush)
    done = bench.command("replay", "--mode", "hybrid", "--limit", 50, "--out", out)
    assert (done["queries"], done["runs"]["@default"]["movement"]["same_scores"]) == (3, 1)
    assert bench.command("replay", "--family", "skill", "--out", out)["queries"] == 1
