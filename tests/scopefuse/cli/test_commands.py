"""The commands as they work straight on a store, without a model or Ray."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import lance
import pytest
from click.testing import CliRunner
from rich.cells import cell_len

from scopefuse.cli import main
from scopefuse.cli.tour import CODING, SAMPLE, steps
from tests.support import experience, skill, topic


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SCOPEFUSE_EMBEDDING", "none")


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)


def write_rows(*rows):
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return "rows.jsonl"


def found_ids(*arguments):
    return [
        result["artifact_id"] for result in json.loads(run("search", *arguments, "--json").stdout)["results"]
    ]


def commits():
    return sum(lance.dataset(shard).version - 1 for shard in Path("scopefuse-data").glob("shard-*"))


def test_what_is_loaded_is_found_in_its_scope_only():
    assert run("ingest", SAMPLE).stdout.startswith("Loaded 30 rows into 2 scopes")
    assert found_ids(CODING, "ZX-4471", "--limit", 1) == ["retry-fix"]
    assert found_ids(CODING, "数据库迁移")[0] == "db-backup"
    assert run("search", CODING, "peanuts").stdout == "No results.\n"


def test_each_text_search_of_the_demo_finds_something():
    run("ingest", SAMPLE)
    assert all(found_ids(step.scope_id, step.query) for step in steps(with_vectors=False))


def test_many_small_scopes_share_commits_and_loading_again_makes_none():
    rows = write_rows(*({"id": n, "scope": f"s{n % 100}", "text": "note"} for n in range(200)))
    assert json.loads(run("ingest", rows, "--json").stdout)["scopes"] == 100
    assert 0 < (first := commits()) <= 16
    assert run("ingest", rows).exit_code == 0
    assert commits() == first


def test_a_bad_row_stops_the_load_before_a_store_exists():
    result = run("ingest", SAMPLE, write_rows({"id": "a", "scope": "s", "text": 3}), "--json")
    assert result.exit_code == 2
    assert result.stderr.startswith("error: rows.jsonl, line 1: text: ")
    details = json.loads(result.stdout)["error"]["details"]
    assert (details["file"], details["line"], details["errors"][0]["loc"]) == ("rows.jsonl", 1, ["text"])
    assert not Path("scopefuse-data").exists()


def test_other_keys_are_kept_and_mentioned():
    result = run("ingest", write_rows({"id": "a", "text": "hello", "source": "chat"}), "--scope", "s")
    assert "'source'" in result.stderr
    [found] = json.loads(run("search", "s", "hello", "--json").stdout)["results"]
    assert found["lineage"]["metadata"] == {"source": "chat"}


def test_text_only_work_loads_no_model():
    assert run("ingest", SAMPLE, "--no-embed", "--embedding", "missing-model").exit_code == 0
    assert found_ids(CODING, "ZX-4471", "--embedding", "missing-model")[0] == "retry-fix"


def test_a_flag_beats_the_settings_file():
    Path("settings.yaml").write_text("data: from-file\nshards: 2\n")
    run("ingest", SAMPLE, "--config", "settings.yaml", "--data", "from-flag")
    assert len(list(Path("from-flag").glob("shard-*"))) == 2
    assert not Path("from-file").exists()


def test_the_table_shows_markup_and_escapes_as_text_and_stays_aligned():
    texts = ["hello [/bold] :smile: \x1b[2J", "hello " + "很长的中文句子" * 20]
    run("ingest", write_rows(*({"id": n, "scope": "s", "text": text} for n, text in enumerate(texts))))
    table = run("search", "s", "hello").stdout
    assert r"hello [/bold] :smile: \x1b[2J" in table
    assert len({cell_len(line) for line in table.splitlines()}) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["search", "nobody", "q", "--family", "skill"], 2, "no scope 'nobody'"),
        (["search", CODING, "q", "--family", "skill", "--around", 1], 2, "--around is only for"),
        (["search", CODING, "q", "--where", "{author: Ada}"], 2, "'--where': must be JSON"),
        (["list", CODING, "--where", '{"autor": "Ada"}'], 2, "did you mean 'author'"),
        (["list", CODING, "--where", "null"], 2, "must be a JSON object"),
        (["list", CODING, "--data", "missing"], 1, "no scopefuse store"),
        (["delete", CODING], 2, "either ids or --where"),
        (["delete", CODING, "--where", "{}"], 2, "must not be empty"),
        (["delete", CODING, "--where", '{"tags": "a", "tags": "b"}'], 2, "there twice"),
        (["delete", CODING, "--where", '{"tags": "a"}', "--where", '{"kind": "b"}'], 2, "only once"),
        (["add", "s", " ", "--data", "missing"], 2, "text: "),
        (["add", "s", "x", "--ttl", "soon"], 2, "--ttl"),
        (["search", "a/b", "q"], 2, "scope: "),
        (["search", CODING, " "], 2, "query: "),
        (["search", CODING, "q", "--limit", 101], 2, "limit: "),
        (["search", CODING, "q", "--mode", "fuzzy"], 2, "hybrid"),
        (["search", CODING, "q", "--mode", "vector"], 2, "no embedding model"),
        (["search", CODING, "q", "--family", "diary"], 2, "atomic-memory"),
        (["search", CODING, "q", "--url", "no-scheme"], 2, "--url"),
        (["migrate", "--from-powercontext", "no-scheme"], 2, "--from-powercontext"),
        (["search", CODING, "q", "--token", "t"], 2, "--token needs --url"),
        (["search", CODING, "q", "--config", "missing.yaml"], 2, "missing.yaml"),
        (["search", CODING, "q", "--data", "missing"], 1, "no scopefuse store"),
        (["search", "--unknown"], 2, "--unknown"),
        (["ingest", "missing.jsonl"], 2, "missing.jsonl"),
        (["ingest", SAMPLE, "--data", SAMPLE / "store"], 1, "as a store"),
        (["ingest", SAMPLE, "--embedding", "missing-model"], 1, "missing-model"),
    ],
)
def test_a_failure_is_one_line_and_the_envelope(arguments, status, cause):
    run("ingest", SAMPLE)
    result = run(*arguments, "--json")
    message = json.loads(result.stdout)["error"]["message"]
    assert (result.exit_code, result.stderr) == (status, f"error: {message}\n")
    assert cause in message
    assert not Path("missing").exists()


def test_an_unreachable_server_is_a_failure():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        result = run("ingest", SAMPLE, "--url", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
    assert result.exit_code == 1
    assert result.stderr.startswith("error: no answer from http://127.0.0.1:")


def test_serve_names_a_busy_port():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = run_python("-m", "scopefuse", "serve", "--port", busy.getsockname()[1])
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "already in use" in line


def test_the_users_own_modules_do_not_hide_ours():
    for name in ("schemas", "jobs", "cluster"):
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module')")
    assert run_python("-m", "scopefuse", "ingest", SAMPLE).stdout.startswith("Loaded 30 rows")


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("scopefuse", {"schemas", "retrieval", "cluster", "serve_app", "jobs"}),
        ("scopefuse.cli", {"pydantic", "rich", "httpx", "numpy", "pyarrow", "ray"}),
    ],
)
def test_importing_stays_light(module, unwanted):
    loaded = run_python("-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    assert module in loaded
    assert not unwanted.intersection(loaded)


@pytest.mark.parametrize("artifact", [topic("a", "ledger"), experience("a", "ledger"), skill("a", "ledger")])
def test_a_family_s_rows_hold_its_content(artifact):
    family = "--family", artifact["family"]
    row = {"id": "a", "scope": "s", "tags": ["t"], **artifact["content"]}
    assert run("ingest", write_rows(row), *family).exit_code == 0
    (found,) = json.loads(run("search", "s", "ledger", "--json", *family).stdout)["results"]
    assert found["content"].items() >= artifact["content"].items()
    assert (found["lineage"]["tags"], found["lineage"]["metadata"]) == (["t"], {})
    assert "ledger" in run("search", "s", "ledger", *family).stdout

    missing, _ = row.popitem()
    refused = run("ingest", write_rows(row), *family)
    assert (refused.exit_code, missing in refused.stderr, "rows.jsonl" in refused.stderr) == (2, True, True)


def test_search_explains_and_says_why():
    rows = [{"id": "a", "text": "x", "layers": {"l0": "red ripe apples"}}, {"id": "b", "text": "red apples"}]
    run("ingest", write_rows(*rows, {"id": "c", "text": "apples"}), "--scope", "s")
    shown = run("search", "s", "red ripe apples today", "--profile", "contextual", "--explain").stdout
    for part in (
        "z_sum",
        "date      today",
        "text: rank 1 by l0",
        "  date prior",
        "  nearby signal",
        "candidates are relevant",
        "terms: red ripe",
    ):
        assert part in shown
    shown = run("search", "s", "red ripe apples", "--profile", "classic", "--why", "c").stdout
    assert shown.endswith("c was not admitted: text: it holds 1 of 3 terms, and needs 2\n")
    unknown = run("search", "s", "apples", "--profile", "best")
    assert (unknown.exit_code, "classic, contextual" in unknown.stderr) == (2, True)
