"""The measured systems, each loaded and started as its user would."""

import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import httpx

from benchmarks.errors import BenchmarkError
from benchmarks.processes import LOOPBACK, free_port, running
from benchmarks.search_api import connect


class System(Protocol):
    name: str
    store_name: str
    """Systems with the same one share a store."""

    def load(self, corpus: Path, store: Path) -> None:
        """Makes a new store from a JSON Lines file."""

    def serving(self, store: Path) -> AbstractContextManager[str]:
        """Gives the URL of a server that is ready, and stops it afterwards."""

    def headers(self, store: Path) -> Mapping[str, str]:
        """What each search of that store must carry."""


class Scopefuse:
    name = store_name = "scopefuse"
    serve_flags: tuple[str, ...] = ()
    profile: str | None = None

    def __init__(self, config: Path | None = None) -> None:
        self._program = str(Path(sys.executable).with_name("scopefuse"))
        self._config_flags = ["--config", str(config)] if config else []

    def load(self, corpus: Path, store: Path) -> None:
        command = [self._program, "ingest", str(corpus), "--data", str(store), *self._config_flags]
        # Standard output is kept for the report.
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise BenchmarkError(f"scopefuse could not ingest {corpus}")

    @contextmanager
    def serving(self, store: Path) -> Iterator[str]:
        port = free_port()
        url = f"http://{LOOPBACK}:{port}"
        command = [self._program, "serve", "--data", str(store), "--host", LOOPBACK, "--port", str(port)]
        command += [*self.serve_flags, *self._config_flags]
        env = {**os.environ, "SCOPEFUSE_PROFILE": self.profile} if self.profile else None
        with running(command, lambda _: _reports_ready(url), env):
            yield url

    @contextmanager
    def holding(self, corpus: Path) -> Iterator[httpx.Client]:
        """A client of a server with a temporary store of these records."""
        with TemporaryDirectory() as folder:
            store = Path(folder, "store")
            self.load(corpus, store)
            with self.serving(store) as url, connect(url) as client:
                yield client

    def headers(self, store: Path) -> Mapping[str, str]:
        return {}


class ScopefuseContextual(Scopefuse):
    name = profile = "contextual"


class ScopefuseWithKeys(Scopefuse):
    name = "with keys"
    serve_flags = ("--auth",)

    def headers(self, store: Path) -> Mapping[str, str]:
        command = [self._program, "keys", "create", "--all-scopes", "--expires", "1d", "--json"]
        created = subprocess.run([*command, "--data", str(store)], stdout=subprocess.PIPE)
        if created.returncode:
            raise BenchmarkError(f"scopefuse could not create a key in {store}")
        return {"Authorization": f"Bearer {json.loads(created.stdout)['token']}"}


class Baseline:
    name = store_name = "baseline"
    WORKERS = 2

    def load(self, corpus: Path, store: Path) -> None:
        from benchmarks.baseline import load_table  # LanceDB takes seconds to import

        asyncio.run(load_table(corpus, store))

    @contextmanager
    def serving(self, store: Path) -> Iterator[str]:
        port = free_port()
        command = [sys.executable, "-m", "uvicorn", "benchmarks.baseline:app", "--no-access-log"]
        command += ["--app-dir", str(Path(__file__).parents[1]), "--workers", str(self.WORKERS)]
        command += ["--host", LOOPBACK, "--port", str(port)]
        # Otherwise uvicorn restarts a worker that is slow to answer its ping while the cores are full.
        command += ["--timeout-worker-healthcheck", "60"]
        # At its default level Lance logs a deprecation warning for every search that selects columns.
        env = {**os.environ, "BASELINE_STORE": str(store), "LANCEDB_LOG": "error"}
        with running(command, self._all_workers_started, env):
            yield f"http://{LOOPBACK}:{port}"

    def headers(self, store: Path) -> Mapping[str, str]:
        return {}

    def _all_workers_started(self, output: str) -> bool:
        """A health check would pass with one worker up, which would then get every connection."""
        return output.count("Application startup complete") >= self.WORKERS


def _reports_ready(url: str) -> bool:
    try:
        with connect(url) as client:
            return client.get("/health/ready").status_code == httpx.codes.OK
    except httpx.TransportError:
        return False
