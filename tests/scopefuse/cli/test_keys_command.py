import json
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from click.testing import CliRunner

from schemas.errors import SetupError
from scopefuse.cli import main
from tests.support import COMMAND, free_port, memory, ok, served


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def answer(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_create_list_and_revoke():
    first = answer("keys", "create", "--scope", "b", "--scope", "数据", "--write", "--expires", "2999-01-01")
    assert first.keys() == {"id", "token"}
    second, third = answer("keys", "create", "--all-scopes"), answer("keys", "create", "--admin")
    assert run("keys", "revoke", second["id"]).stdout == f"Revoked {second['id']}.\n"
    listed = answer("keys", "list")["keys"]
    assert [(key["id"], key["role"], key["scopes"], key["state"], key["expires_at"]) for key in listed] == [
        (first["id"], "write", ["b", "数据"], "active", "2999-01-01T00:00:00Z"),
        (second["id"], "read", None, "revoked", None),
        (third["id"], "admin", None, "active", None),
    ]
    assert answer("keys", "revoke", second["id"]) == listed[1]
    rows = [line.split(maxsplit=6) for line in run("keys", "list").stdout.splitlines()]
    assert [row[:3] + row[4:] for row in rows[:3]] == [
        ["id", "role", "state", "expires", "name", "scopes"],
        [first["id"], "write", "active", "2999-01-01T00:00:00Z", "-", "'b', '数据'"],
        [second["id"], "read", "revoked", "never", "-", "all"],
    ]


def test_a_name_and_a_prefix_are_listed_as_plain_text():
    name = "[red]{0}\u202e"
    first = answer("keys", "create", "--name", name, "--scope-prefix", "org-7:", "--scope", "shared")
    answer("keys", "create", "--name", "数据 team", "--scope-prefix", "all")
    listed = answer("keys", "list")["keys"]
    assert [(key["name"], key["scope_prefix"], key["scopes"]) for key in listed] == [
        (name, "org-7:", ["shared"]),
        ("数据 team", "all", []),
    ]
    assert [line.split(maxsplit=5)[5] for line in run("keys", "list").stdout.splitlines()] == [
        "name              scopes",
        "'[red]{0}\\u202e'  prefix 'org-7:', 'shared'",
        "'数据 team'       prefix 'all'",
    ]
    revoked = answer("keys", "revoke", first["id"])
    assert (revoked["name"], revoked["scope_prefix"]) == (name, "org-7:")


def test_a_name_and_a_prefix_survive_export_and_restore(api):
    store = ["--data", api.engine.settings.data]
    api.batch("gone", memory("a", "apples"))
    answer("keys", "create", "--name", "Org 7", "--scope-prefix", "org-7:", "--scope", "gone", *store)
    answer("keys", "revoke", answer("keys", "create", "--scope-prefix", "org-8:", *store)["id"], *store)
    answer("keys", "create", "--admin", *store)
    answer("export", "--all", "--out", "all.jsonl", *store)
    assert api.http.delete("/v1/scopes/gone").status_code == 204
    answer("restore", "all.jsonl", "--erasures-from", store[1])
    restored = answer("keys", "list")["keys"]
    assert restored == answer("keys", "list", *store)["keys"]
    assert [(key["name"], key["scope_prefix"], key["scopes"], key["state"]) for key in restored] == [
        ("Org 7", "org-7:", [], "active"),
        (None, "org-8:", [], "revoked"),
        (None, None, None, "active"),
    ]


def test_standard_output_holds_the_token_alone():
    Path("settings.yaml").write_text("data: elsewhere")
    result = run("keys", "create", "--admin", "--config", "settings.yaml")
    [token] = result.stdout.split()
    assert token.startswith("sfk_")
    assert answer("keys", "list", "--data", "elsewhere")["keys"][0]["id"] in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["create"], 2, "Give --scope, --scope-prefix or both"),
        (["create", "--admin", "--scope", "s"], 2, "or else exactly one of"),
        (["create", "--all-scopes", "--scope", "s"], 2, "or else exactly one of"),
        (["create", "--admin", "--scope-prefix", "p"], 2, "or else exactly one of"),
        (["create", "--all-scopes", "--scope-prefix", ""], 2, "or else exactly one of"),
        (["create", "--scope-prefix", "p", "--scope-prefix", "q"], 2, "--scope-prefix only once"),
        (["create", "--scope-prefix", ""], 2, "--scope-prefix: "),
        (["create", "--scope", "s", "--scope-prefix", ""], 2, "--scope-prefix: "),
        (["create", "--scope-prefix", "a/"], 2, "--scope-prefix: must not hold '/'"),
        (["create", "--admin", "--name", " "], 2, "--name: must not be blank"),
        (["create", "--admin", "--name", "a\nb"], 2, "--name: must not hold a control character"),
        (["create", "--scope", ""], 2, "--scope: "),
        (["create", "--scope", "a/b"], 2, "--scope: must not hold '/'"),
        (["create", "--admin", "--expires", ""], 2, "--expires: "),
        (["create", "--admin", "--expires", "soon"], 2, "--expires: must be a duration"),
        (["create", "--admin", "--expires", "2001-01-01"], 2, "--expires: must lie in the future"),
        (["list"], 1, "no scopefuse store"),
        (["revoke", "key_0"], 1, "no scopefuse store"),
    ],
)
def test_a_failure_is_one_line_and_makes_no_store(arguments, status, cause):
    result = run("keys", *arguments, "--json")
    message = json.loads(result.stdout)["error"]["message"]
    assert (result.exit_code, result.stderr) == (status, f"error: {message}\n")
    assert cause in message
    assert not list(Path().iterdir())


def test_a_token_given_as_an_id_is_not_repeated():
    token = answer("keys", "create", "--admin")["token"]
    result = run("keys", "revoke", token)
    assert (result.exit_code, result.stderr) == (2, "error: no key has that id; ids start with key_\n")


def test_serve_does_not_start_with_unreadable_keys():
    answer("keys", "create", "--admin")
    shutil.rmtree("scopefuse-data/keys.lance")
    command = [COMMAND, "serve", "--auth", "--embedding", "none", "--port", str(free_port())]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert result.stderr.startswith("error: the store's table keys cannot be reached (it is missing)")


@pytest.mark.parametrize(("settings", "flags"), [("auth: true", []), ("auth: false", ["--auth"])])
def test_either_the_file_or_the_flag_switches_keys_on(monkeypatch, settings, flags):
    def report(settings):
        raise SetupError(f"auth is {settings.auth}")

    monkeypatch.setattr("serve_app.deploy.launch.running", report)
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    Path("settings.yaml").write_text(settings)
    assert run("serve", "--config", "settings.yaml", *flags).stderr == "error: auth is True\n"


def open_logs(process):
    family = psutil.Process(process.pid).children(recursive=True)
    return {Path(file.path) for member in family for file in member.open_files() if "/logs/" in file.path}


@pytest.mark.slow
def test_beside_a_real_server(capfd, monkeypatch):
    Path("rows.jsonl").write_text('{"id": "a", "scope": "team", "text": "apples"}')
    with served("scopefuse-data", "--auth", "--embedding", "none") as (process, api):
        url = ["--url", str(api.http.base_url)]
        writer = answer("keys", "create", "--scope", "team", "--write")
        admin = answer("keys", "create", "--admin")
        api.http.headers["authorization"] = f"Bearer {admin['token']}"
        reader = ok(api.http.post("/v1/keys", json={"scopes": ["team"]}), 201)

        assert "needs a key" in run("ingest", "rows.jsonl", *url).stderr
        assert "write permission" in run("ingest", "rows.jsonl", *url, "--token", reader["token"]).stderr
        assert answer("ingest", "rows.jsonl", *url, "--token", writer["token"])["rows"] == 1
        monkeypatch.setenv("SCOPEFUSE_TOKEN", reader["token"])
        search = ["search", "team", "apples", *url]
        assert len(answer(*search)["results"]) == len(answer(*search[:3], "--mode", "text")["results"]) == 1
        answer("keys", "revoke", reader["id"])
        refused = run(*search)
        assert (refused.exit_code, refused.stderr) == (2, f"error: the key {reader['id']} is revoked\n")

        logs = "".join(path.read_text(errors="replace") for path in open_logs(process))
    output = "".join(capfd.readouterr())
    assert "no active key" in output
    assert "fusion" in logs
    assert not [key for key in (writer, admin, reader) if key["token"] in logs + output]
