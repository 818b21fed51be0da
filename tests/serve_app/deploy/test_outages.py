"""Real clusters, parts of which are paused, killed or full."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest

from cluster.ray_runtime import environment, private_node
from tests.support import COMMAND, free_port, memory, served

pytestmark = pytest.mark.slow

PATIENCE = 150
NODE = """
import signal, sys
from pathlib import Path
from cluster.ray_runtime import private_node
print(private_node.start(Path(sys.argv[1]), num_cpus=int(sys.argv[2])), flush=True)
signal.pause()
"""


def eventually(ask):
    deadline = time.monotonic() + PATIENCE
    while True:
        with suppress(httpx.TransportError):
            if answer := ask():
                return answer
        assert time.monotonic() < deadline
        time.sleep(0.3)


def member(process, title):
    for own in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if title in own.cmdline()[0]:
                return own
    raise AssertionError(f"no {title}")


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def last_words(capfd):
    output = capfd.readouterr().err
    shutil.rmtree(re.search(r"logs are in (/\S*/scopefuse-\w+)$", output, re.MULTILINE)[1])
    return output


def batches_and_keeper(api):
    response = api.http.get("/metrics")
    assert response.status_code == 200
    patterns = (
        r'scopefuse_requests_total\{operation="put_batch",status="200"\} (\S+)',
        r"\nscopefuse_keeper_up (\S+)",
    )
    return [float(value) for pattern in patterns for value in re.findall(pattern, response.text)]


def test_a_server_outlasts_its_replicas_but_not_its_raylet(tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("SCOPEFUSE_REPLICAS__FUSION__MAX", "1")  # a large machine would allow more
    with served(tmp_path / "store", "--embedding", "none") as (process, api):
        api.batch("s", memory("a", "apples"))
        member(process, "scopefuse:lexical").suspend()
        # The call that is in flight is answered too; on a crowded machine it may run out of time first.
        eventually(lambda: api.try_search("s", "apples").status_code == 200)

        eventually(lambda: batches_and_keeper(api) == [1, 1])
        (fusion := member(process, "scopefuse:fusion")).suspend()
        eventually(lambda: has_ended(fusion) and batches_and_keeper(api) == [1, 1])
        assert api.ids("s", "apples") == ["a"]

        for fault in (signal.SIGKILL, signal.SIGSTOP):
            member(process, "scopefuse:keeper").send_signal(fault)
            assert batches_and_keeper(api) == [1, 0]
            eventually(lambda: batches_and_keeper(api) == [1, 1])

        family = psutil.Process(process.pid).children(recursive=True)
        member(process, "raylet/raylet").kill()
        assert process.wait(PATIENCE) == 1
    assert "error: Ray's raylet has died" in last_words(capfd)
    eventually(lambda: all(map(has_ended, family)))


def test_a_channels_failure_is_logged_with_its_place_and_a_dead_head_ends_the_server(tmp_path, capfd):
    (config := tmp_path / "settings.yaml").write_text("upkeep_interval: 3600")
    with served(tmp_path / "store", "--embedding", "none", "--config", config) as (process, api):
        api.batch("s", memory("a", "apples " * 8000))  # too large to be handed to the channel
        api.read("s", "a")
        for file in tmp_path.glob("store/shard-*/data/*"):
            file.write_bytes(b"garbled")
        assert api.try_search("s", "my secret").status_code == 503

        family = psutil.Process(process.pid).children(recursive=True)
        member(process, "gcs_server").kill()
        assert process.wait(PATIENCE) == 1
    output = last_words(capfd)
    lines = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    links = [link for line in lines for link in line.get("errors", ()) if link.get("deployment") == "lexical"]
    assert any(link["at"] for link in links)
    assert (
        re.search("error: Ray's (GCS server|raylet) has died", output) is not None,
        "secret" in output,
    ) == (True, False)
    eventually(lambda: all(map(has_ended, family)))


def test_a_private_cluster_talks_over_loopback_alone_and_ends_with_a_killed_command(tmp_path):
    with served(tmp_path / "store", "--embedding", "none") as (process, api):
        api.batch("s", memory("a", "apples"))
        assert api.ids("s", "apples") == ["a"]
        folder = Path(member(process, "gcs_server").environ()["HOME"])
        family = psutil.Process(process.pid).children(recursive=True)
        pids = {process.pid, *(child.pid for child in family)}
        peers = {link.raddr.ip for link in psutil.net_connections() if link.pid in pids and link.raddr}
        assert peers and peers <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
        assert folder.is_dir()
        process.kill()
    eventually(lambda: all(map(has_ended, family)) and not folder.exists())


@contextmanager
def shared_cluster(cpus):
    """Yields its address, and a way to start a program that may join it."""
    folder = private_node.make_folder()
    variables = {**os.environ, **environment.DRIVER, **environment.private_cluster(folder)}
    started = []

    def start(*command):
        given = {name: value for name, value in variables.items() if value is not None}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen(command, env=given, cwd=Path(__file__).parents[3], text=True, **pipes)
        )
        return started[-1]

    try:
        yield start(sys.executable, "-c", NODE, folder, str(cpus)).stdout.readline().strip(), start
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_job_goes_on_without_a_free_cpu_and_serve_ends_with_its_controller(tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text('{"id": "a", "text": "apples"}')
    with shared_cluster(cpus=0) as (address, start):
        flags = "--address", address, "--data", tmp_path / "store", "--embedding", "none", "--json"
        output, remarks = start(COMMAND, "ingest", rows, "--scope", "s", *flags).communicate(timeout=PATIENCE)
        assert "no free CPU" in remarks
        assert (json.loads(output)["rows"], json.loads(output)["workers"]) == (1, 0)

        server = start(COMMAND, "serve", "--port", str(free_port()), *flags)
        ready = json.loads(server.stdout.readline())
        assert ready["console"] == f"{ready['url']}/console"
        script = (
            f"import ray; ray.init({address!r}); ray.kill(ray.get_actor('SERVE_CONTROLLER_ACTOR', 'serve'))"
        )
        assert start(sys.executable, "-c", script).wait(PATIENCE) == 0
        _, complaint = server.communicate(timeout=PATIENCE)
        assert (server.returncode, "error: Serve's controller" in complaint) == (1, True)


def test_replicas_that_reserve_more_than_the_machine_has_are_refused(tmp_path):
    (config := tmp_path / "settings.yaml").write_text("replicas: {lexical: {cpus: 9999}}")
    flags = (
        "--data",
        tmp_path / "store",
        "--embedding",
        "none",
        "--config",
        config,
        "--port",
        str(free_port()),
    )
    done = subprocess.run([COMMAND, "serve", *flags], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, "reserve 9999 CPUs" in done.stderr) == (1, True)
