"""Measures for how long searches go unanswered when a replica is killed or paused."""

import json
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx
import psutil

from benchmarks.errors import BenchmarkError
from benchmarks.processes import LOOPBACK, free_port, running

DEPLOYMENTS = ("lexical", "vector", "fusion", "reranker", "keeper")
FAULTS = {"killed": signal.SIGKILL, "paused": signal.SIGSTOP}
SCOPE = "/v1/scopes/outages"
CLIENTS = 2
PAUSE_SECONDS = 0.1
GIVE_UP_SECONDS = 150


class _Scorer(BaseHTTPRequestHandler):
    """A reranking endpoint that keeps the order, so that no model's speed is measured."""

    def do_POST(self) -> None:
        documents = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["documents"]
        results = [{"index": n, "relevance_score": 1 / (n + 1)} for n in range(len(documents))]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"results": results}).encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _server(copies: int) -> Iterator[httpx.Client]:
    with TemporaryDirectory() as folder, ThreadingHTTPServer((LOOPBACK, 0), _Scorer) as scorer:
        threading.Thread(target=scorer.serve_forever, daemon=True).start()
        settings = {
            "data": f"{folder}/store",
            "port": (port := free_port()),
            "reranker": {"url": f"http://{LOOPBACK}:{scorer.server_port}", "model": "order"},
            "replicas": {name: {"min": copies} for name in DEPLOYMENTS if name != "keeper"},
        }
        (config := Path(folder, "settings.yaml")).write_text(json.dumps(settings))
        with (
            running(
                [sys.executable, "-m", "scopefuse", "serve", "--config", str(config)],
                lambda output: "is ready at" in output,
            ),
            httpx.Client(
                base_url=f"http://{LOOPBACK}:{port}", timeout=GIVE_UP_SECONDS, trust_env=False
            ) as http,
        ):
            yield http
        scorer.shutdown()


def _replicas(deployment: str) -> list[psutil.Process]:
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if f"ServeReplica:scopefuse:{deployment}" in "".join(process.cmdline()):
                found.append(process)
    return found


def _is_answered(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        body = {"query": "apples", "mode": "hybrid"}
        response = http.post(f"{SCOPE}/artifacts/atomic-memory/search", json=body)
        return response.status_code == 200 and bool(response.json()["results"])
    return False


def _is_whole(http: httpx.Client, deployment: str, copies: int) -> bool:
    with suppress(httpx.TransportError):
        return (
            len(_replicas(deployment)) == copies
            and http.get("/health/ready").text.startswith('{"status":"ready"')
            and "scopefuse_keeper_up 1" in http.get("/metrics").text
        )
    return False


def _wait_until(holds: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + GIVE_UP_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"waited in vain until {what}")
        time.sleep(PAUSE_SECONDS)


def _longest_gap(http: httpx.Client, is_over: threading.Event) -> float:
    """Between one client's answered searches, the first of which precedes the fault."""
    longest, answered_at = 0.0, time.monotonic()
    while True:
        is_last = is_over.is_set()
        if _is_answered(http) or is_last:
            longest, answered_at = max(longest, time.monotonic() - answered_at), time.monotonic()
        if is_last:
            return longest
        time.sleep(PAUSE_SECONDS)


def _measure(http: httpx.Client, deployment: str, fault: signal.Signals) -> tuple[float, float]:
    """The longest wait of a client, and the time until the replica is replaced."""
    replicas, is_over = _replicas(deployment), threading.Event()
    victim = max(replicas, key=lambda replica: replica.num_ctx_switches().voluntary / _age(replica))
    with ThreadPoolExecutor(CLIENTS) as pool:
        gaps = [pool.submit(_longest_gap, http, is_over) for _ in range(CLIENTS)]
        try:
            victim.send_signal(fault)
            started = time.monotonic()
            _wait_until(lambda: victim not in _replicas(deployment), "the replica had gone")
            _wait_until(lambda: _is_whole(http, deployment, len(replicas)), "it was replaced")
            replaced = time.monotonic() - started
            _wait_until(lambda: _is_answered(http), "a search was answered")
        finally:
            is_over.set()
    return max(gap.result() for gap in gaps), replaced


def _age(process: psutil.Process) -> float:
    return time.time() - process.create_time()


@click.command()
@click.option("--copies", default=1, show_default=True, help="Replicas of each deployment but the keeper.")
@click.argument("deployments", nargs=-1, type=click.Choice(DEPLOYMENTS))
def main(copies: int, deployments: tuple[str, ...]) -> None:
    """Two clients search without a deadline while one replica, the busiest of its deployment, fails."""
    with _server(copies) as http:
        record = {
            "family": "atomic-memory",
            "artifact_id": "a",
            "content": {"kind": "note", "text": "apples"},
        }
        http.post(f"{SCOPE}/batch", json={"artifacts": [record]}).raise_for_status()
        _wait_until(lambda: _is_answered(http), "a search was answered")
        click.echo("| Deployment | Fault | No answer for, s | Replaced after, s |\n| --- | --- | --- | --- |")
        for deployment in deployments or DEPLOYMENTS:
            for name, fault in FAULTS.items():
                gap, replaced = _measure(http, deployment, fault)
                click.echo(f"| {deployment} | {name} | {gap:.1f} | {replaced:.1f} |")


if __name__ == "__main__":
    main()
