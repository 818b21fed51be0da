import json
import random

import pytest
import yaml

from jobs import tune
from tests.support import memory, ok

QUERIES = 60


@pytest.fixture(autouse=True)
def few_weights(monkeypatch):
    monkeypatch.setattr(tune, "WEIGHT_STEPS", 2)


@pytest.fixture
def labelled(bench, mock):
    """Each query's words find one record, and its vector another. Takes the labels, and gives the flags."""
    for n in range(QUERIES):
        mock.faults.vectors[f"word{n}"] = mock.faults.vectors[f"other {n}"] = [
            float(n == place) for place in range(64)
        ]
        mock.faults.vectors[f"word{n} text"] = [0.0] * 63 + [1.0]
    bench.api.batch(
        "s",
        *(
            memory(f"{side}{n}", text)
            for n in range(QUERIES)
            for side, text in (("a", f"word{n} text"), ("b", f"other {n}"))
        ),
    )
    queries, qrels = bench.folder / "queries.jsonl", bench.folder / "qrels.tsv"
    queries.write_text("".join(json.dumps({"_id": n, "text": f"word{n}"}) + "\n" for n in range(QUERIES)))

    def flags(side_of, count=QUERIES, base="classic"):
        qrels.write_text("".join(f"{n}\t{side_of(n)}{n}\t1\n" for n in range(count)))
        return (
            "tune",
            "--queries",
            queries,
            "--qrels",
            qrels,
            "--scope",
            "s",
            "--limit",
            1,
            *(["--profile", base] if base else []),
            "--out",
            bench.folder / "tuned.yaml",
        )

    return flags


def test_a_real_gain_is_written_as_a_profile_that_a_server_takes(bench, labelled):
    done = bench.command(*labelled(lambda _: "b"))
    assert done["tuning"]["queries"] + done["held_out"]["queries"] == QUERIES
    assert (done["held_out"]["base"], done["held_out"]["winner"]) == (0, 1)
    written = yaml.safe_load((bench.folder / "tuned.yaml").read_text())
    assert bench.server(**written).ids("s", "word3", mode="hybrid", profile="tuned", limit=1) == ["b3"]
    again = bench.try_command(*labelled(lambda _: "b"))
    assert (again.exit_code, "must be a new file" in again.stderr) == (2, True)


def test_a_gain_on_the_tuning_half_alone_writes_nothing(bench, labelled):
    noise = random.Random(0)
    done = bench.command(*labelled(lambda n: noise.choice("ab") if tune.is_held_out(f"word{n}") else "b"))
    assert (done["tuning"]["base"], done["tuning"]["winner"]) == (0, 1)
    assert (done["written"], (bench.folder / "tuned.yaml").exists()) == (None, False)


def test_a_scope_is_tuned_from_its_own_profile(bench, labelled):
    ok(bench.api.http.put("/v1/scopes/s/settings", json={"profile": "classic"}))
    assert "classic" in bench.try_command(*labelled(lambda _: "b", base=None)).stdout


def test_the_second_stage_is_fitted_to_a_tenants_feedback(bench):
    """This tenant wants the questions that were asked, which the shipped weights put last."""
    api = bench.server(query_log={"sample": 1})
    for n in range(QUERIES):
        api.add(
            "s",
            {"id": f"told{n}", "text": f"We fixed bug{n}."},
            {"id": f"asked{n}", "text": f"Have you fixed bug{n} at last?"},
        )
    for n in range(QUERIES):
        search_id = ok(api.try_memories("s", "search", query=f"bug{n}", limit=1))["search_id"]
        api.http.post(
            "/v1/scopes/s/feedback", json={"search_id": search_id, "labels": {f"asked{n}": 1}}
        ).raise_for_status()
    api.http.portal.call(api.engine.query_log.flush)
    done = bench.command("tune", "--out", out := bench.folder / "tuned.yaml")
    assert (done["held_out"]["base"], done["held_out"]["winner"]) == (0, 1)
    assert done["winner"]["signals"]["statement"] == 0
    assert bench.server(**yaml.safe_load(out.read_text())).found("s", "bug3", profile="tuned")[0] == "asked3"


def test_too_few_labels_are_refused(bench, labelled):
    result = bench.try_command(*labelled(lambda _: "b", 30))
    assert (result.exit_code, "too few labelled queries" in result.stderr) == (2, True)
