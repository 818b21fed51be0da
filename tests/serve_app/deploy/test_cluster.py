"""Against one real Ray Serve cluster, started by `scopefuse serve`."""

import json
import os
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import COMMAND, memory, ok, refusal


@pytest.fixture
def api(server):
    return server[1]


def command(folder, *arguments):
    done = subprocess.run(
        [COMMAND, *arguments, "--json"], cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_english_and_chinese_in_every_mode(api):
    api.batch("modes", memory("dog", "The puppy is ill."), memory("db", "数据库迁移安排在周五。"))
    assert api.ids("modes", "数据") == ["db"]
    assert api.ids("modes", "sick dog", mode="vector") == ["dog"]
    (best,) = api.search("modes", "ill puppy", mode="hybrid", include_scores=True)
    assert best["scores"]["channels"].keys() == {"text", "vector"}
    assert refusal(api.try_search("modes", "q", limit=0)) == (422, "invalid_request", "limit")


def test_the_command_line_and_the_server_share_the_store(api, folder):
    url = str(api.http.base_url)
    api.batch("shared", memory("http", "apples by request"))
    assert api.ids("shared", "apples", mode="hybrid") == ["http"]
    for name, target in (("direct", ["--data", "store"]), ("remote", ["--url", url])):
        (folder / "rows.jsonl").write_text(json.dumps({"id": name, "text": f"apples {name}"}))
        command(folder, "ingest", "rows.jsonl", "--scope", "shared", *target)
        assert name in api.ids("shared", "apples", mode="vector")
    through_url = command(folder, "search", "shared", "apples", "--url", url)
    assert len(through_url["results"]) == 3
    assert through_url == command(folder, "search", "shared", "apples", "--data", "store")


def test_coalesced_requests_each_get_their_own_answer(api):
    def write_and_find(number):
        scope = f"busy{number % 4}"
        api.batch(scope, memory(f"m{number}", f"marker{number}"))
        return api.ids(scope, f"marker{number}", mode="hybrid", limit=1)

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(write_and_find, range(64))) == [[f"m{number}"] for number in range(64)]


def test_a_client_that_hangs_up_harms_no_other(api):
    api.batch("hangup", memory("a", "apples"))
    body = b'{"query": "apples", "mode": "hybrid"}'
    head = b"POST /v1/scopes/hangup/artifacts/atomic-memory/search HTTP/1.1\r\nHost: localhost\r\n"
    for _ in range(20):
        with socket.create_connection(("127.0.0.1", api.http.base_url.port)) as connection:
            connection.sendall(
                head + b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body) + body
            )
            time.sleep(0.002)
        assert api.ids("hangup", "apples", mode="hybrid") == ["a"]


def test_a_killed_channel_replica_loses_nothing(server):
    process, api = server
    api.batch("killed", memory("a", "apples"))
    family = psutil.Process(process.pid).children(recursive=True)
    (replica,) = [
        member for member in family if "ServeReplica:scopefuse:lexical" in "".join(member.cmdline())
    ]
    os.kill(replica.pid, signal.SIGKILL)
    deadline = time.monotonic() + 120
    while (response := api.try_search("killed", "apples")).status_code == 503 and time.monotonic() < deadline:
        time.sleep(0.5)
    assert [result["artifact_id"] for result in ok(response)["results"]] == ["a"]
