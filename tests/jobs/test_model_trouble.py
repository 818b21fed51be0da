"""`ingest` and `backfill` against an endpoint that refuses a text, is busy, or is set up wrongly."""

import json
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from scopefuse.cli import main
from tests import model_services as services
from tests.jobs.support import notes
from tests.mock_models import Faults
from tests.support import COMMAND, memory, on_a_port

TEXTS = {f"m{number}": f"note{number}" for number in range(9)}


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr("cluster.models.failures.FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr("cluster.models.failures.LONGEST_GUESS_SECONDS", 0.01)
    monkeypatch.setattr("cluster.models.endpoint.FIRST_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr("scopefuse.cli.backends.remote.RETRIES", 0)


@pytest.fixture(params=["ingest", "ingest --url", "backfill"])
def embed_all(request, bench, mock):
    """Gives texts to the scope `s` and has the job embed them, two in a request."""
    bench.settings["embeddings"]["old"]["batch_size"] = 2

    def run(texts):
        if request.param == "backfill":
            bench.api.batch("s", *(memory(*pair) for pair in texts.items()), embed=False)
            return bench.try_command("backfill", "--json")
        file = bench.folder / "rows.jsonl"
        file.write_text("\n".join(json.dumps({"scope": "s", "id": id_, "text": texts[id_]}) for id_ in texts))
        if request.param == "ingest":
            return bench.try_command("ingest", file, "--json")
        with on_a_port(bench.settings["data"], [mock.embedder("old", batch_size=2)]) as api:
            return CliRunner().invoke(main, ["ingest", str(file), "--url", api.url, "--json"])

    return run


def embedded(bench):
    model = bench.record("s").model
    return {row["artifact_id"] for row in bench.rows() if row["vectors"] and row["model"] == model}


def test_a_text_that_is_too_long_for_llama_cpp_is_embedded_in_parts(bench, mock, embed_all):
    mock.faults.service = services.llama_cpp
    assert embed_all(TEXTS | {"long": "head " * 500 + "tail " * 500}).exit_code == 0
    assert bench.api.ids("s", "head", mode="vector")[0] == "long"


@pytest.mark.parametrize("faults", [Faults(service=services.ollama_with_nan), Faults(refused_word="poison")])
def test_a_refused_text_is_named_and_found_as_text_and_the_rest_is_embedded(bench, mock, embed_all, faults):
    mock.faults = faults
    result = embed_all({"first": "poison"} | TEXTS | {"last": "more poison"})
    failed = {failure["id"] for failure in json.loads(result.stdout)["failures"]}
    assert (result.exit_code, failed, embedded(bench)) == (1, {"first", "last"}, set(TEXTS))
    assert set(bench.api.ids("s", "poison", mode="text")) == failed
    assert (
        bench.api.try_search("s", "note1", mode="vector").headers["X-Scopefuse-Degraded"]
        == "unembedded-records"
    )

    mock.recover()
    assert bench.command("backfill")["records"] == 2


def test_a_job_waits_out_a_rate_limit_and_says_so(bench, mock, embed_all, short_pauses, caplog):
    mock.faults.service = services.allowance(requests=2, refusals=17)
    assert (embed_all(TEXTS).exit_code, embedded(bench)) == (0, set(TEXTS))
    assert "answered HTTP 429; waiting" in caplog.text


def test_a_job_waits_for_longer_than_a_writes_timeout(bench, mock):
    bench.api.batch("s", *notes(1), embed=False)
    bench.settings["embeddings"]["old"]["write_timeout"] = 1.5
    mock.faults = Faults(status=429, times=1, retry_after="2")
    assert bench.command("backfill")["records"] == 1
    assert mock.requests[1].time - mock.requests[0].time > 1.9


def test_a_job_gives_up_on_an_endpoint_that_stays_busy(mock, embed_all, short_pauses, monkeypatch):
    monkeypatch.setattr("cluster.models.failures.PATIENCE_SECONDS", 0.1)
    mock.faults.status = 429
    result = embed_all(TEXTS)
    assert (result.exit_code, "run the command again" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        (Faults(service=services.VLLM_WRONG_DIMENSIONS), "check its dimensions"),
        (Faults(answer=b"{}"), "no `data`"),
        (
            Faults(service=lambda body, _: (200, {"data": [{"embedding": [0]}] * len(body["input"])})),
            "all zero",
        ),
    ],
)
def test_a_fault_of_the_whole_model_stops_the_job_and_blames_no_record(
    mock, embed_all, short_pauses, faults, cause
):
    mock.faults = faults
    result = embed_all({f"m{number}": f"note {number}" for number in range(125)})
    (line,) = result.stderr.splitlines()
    assert (result.exit_code, cause in line) == (1, True)
    assert len(mock.requests) <= 40  # those under way, and a probe for each


@pytest.mark.slow
def test_on_ray_a_workers_wait_is_told_and_its_refused_text_is_named(tmp_path, mock):
    settings = {
        "shards": 1,
        "embedding": "m",
        "embeddings": {"m": mock.section(dimensions=8, batch_size=512)},
    }
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings | {"jobs": {"cpus": 1}}))
    texts = ["poison", *(f"note {number}" for number in range(10_000))]  # enough to take Ray
    (tmp_path / "rows.jsonl").write_text("\n".join(json.dumps({"scope": "s", "text": t}) for t in texts))
    mock.faults = Faults(status=429, times=1, retry_after="5", refused_word="poison")
    command = COMMAND, "ingest", "rows.jsonl", "--data", "store", "--config", "settings.yaml", "--json"
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    summary = json.loads(result.stdout)
    assert (result.returncode, summary["workers"], summary["failed"]) == (1, 1, 1)
    assert "answered HTTP 429; waiting 5 s" in result.stderr
