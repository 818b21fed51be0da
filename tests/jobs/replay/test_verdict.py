import json
import re

import pytest

from jobs.replay.verdict import verdict_on


@pytest.mark.parametrize(
    ("scores", "winner", "words"),
    [
        ({"a": [0] * 9, "b": [1] * 9}, "b", "The winner by nDCG is b. b leads a by 100.0 points"),
        ({"a": [1] * 9, "b": [0] * 9, "c": [0.5] * 9}, "a", "a leads c by 50.0"),
        ({"a": [0, 1] * 20, "b": [1, 0.1] * 20}, None, "which may be noise"),
        ({"a": [0] * 5, "b": [1] * 5}, None, "only 5 of the queries"),
        ({"a": [0] * 9, "b": [1] * 9, "c": [1] * 9}, None, "b and c score the same"),
        ({"a": [], "b": []}, None, "no query has labels"),
        ({"a": [1]}, None, "only one run"),
    ],
)
def test_a_winner_is_ahead_of_every_other_run_by_more_than_noise(scores, winner, words):
    verdict = verdict_on(scores, "nDCG")
    assert (verdict.winner, words in verdict.verdict) == (winner, True), verdict


def test_the_report_names_the_winner_and_every_query_that_got_worse(bench):
    bench.api.add("<u>", {"id": "<s>", "text": "<i>apples</i>"})
    queries = [{"_id": f"<q{n}>", "scope": "<u>", "text": f"apples <img src=x{n}>"} for n in range(130)]
    (bench.folder / "q.jsonl").write_text("\n".join(map(json.dumps, queries)))
    (bench.folder / "q.tsv").write_text("".join(f"{query['_id']}\t<s>\t1\n" for query in queries))
    result = bench.try_command(
        *(
            "replay",
            "--queries",
            bench.folder / "q.jsonl",
            "--qrels",
            bench.folder / "q.tsv",
            "--mode",
            "text",
        ),
        *("--profile", "loose", "--profile", "classic", "--out", out := bench.folder / "out"),
        profiles={"loose": {"admission": {"lexical_coverage": 0, "lexical_min_matched_terms": 1}}},
    )
    report = (out / "report.html").read_text("utf-8")
    assert json.loads((out / "metrics.json").read_text())["winner"] == "loose"
    assert all("The winner by nDCG@10 is loose." in text for text in (report, result.stdout))
    assert sorted(map(int, re.findall(r"&lt;img src=x(\d+)&gt;", report))) == list(range(130))
    assert not re.search(r"<(img|[usi]|q\d+)\b", report)
