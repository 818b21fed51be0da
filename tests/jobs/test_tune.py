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

    def flags(side_of, count=QUERIES):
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
    ok(bench.api.http.put("/v1/scopes/s/settings", json={"profile": "contextual"}))
    assert "contextual" in bench.try_command(*labelled(lambda _: "b")).stdout


def test_too_few_labels_are_refused(bench, labelled):
    result = bench.try_command(*labelled(lambda _: "b", 30))
    assert (result.exit_code, "too few labelled queries" in result.stderr) == (2, True)
