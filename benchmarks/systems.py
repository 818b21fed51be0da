"""The measured systems, each loaded and started as its user would."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

import click
import httpx

from benchmarks.derived_vectors import DerivedVectors
from benchmarks.job_runs import PROGRAM, run_job
from benchmarks.processes import LOOPBACK, free_port, running
from benchmarks.search_api import Target, answers, connect
from benchmarks.workload import Workload
from cluster.models.embedders.base import Embedder
from jobs.ingest.load import ingest
from jobs.ingest.rows import RowFormat
from jobs.runtime.job import Job
from schemas.settings.root import Settings

MOST_RECORDS_TO_EMBED = 50_000


class System(Protocol):
    name: str
    store_name: str
    """Systems with the same one share a store."""

    def load(self, corpus: Path, store: Path, embedder: Embedder | None = None) -> None:
        """Makes a new store from a JSON Lines file. The embedder stands in for the model."""

    def serving(self, store: Path) -> AbstractContextManager[Target]:
        """Gives a server that is ready, and stops it afterwards."""


def loaded_store(system: System, workload: Workload, work: Path) -> Path:
    """Reuses a store only if it was loaded to the end from these very records."""
    folder = work / workload.fingerprint
    store, finished = folder / system.store_name, folder / f"{system.store_name}.loaded"
    if not (finished.exists() and store.exists()):
        click.echo(f"Loading {workload.size:,} records into {system.name}", err=True)
        finished.unlink(missing_ok=True)
        shutil.rmtree(store, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        (corpus := folder / f"{system.store_name}.jsonl").write_text(workload.corpus(), encoding="utf-8")
        system.load(
            corpus, store, DerivedVectors(workload, work) if workload.size > MOST_RECORDS_TO_EMBED else None
        )
        corpus.unlink()
        finished.touch()
    return store


class Scopefuse:
    store_name = "scopefuse"

    def __init__(self, config: Path | None = None, name: str = "scopefuse", **settings: object) -> None:
        self.name = name
        self.start_seconds = 0.0
        self._config_flags = ["--config", str(config)] if config else []
        self._variables = {f"SCOPEFUSE_{key.upper()}": str(value) for key, value in settings.items()}

    def load(self, corpus: Path, store: Path, embedder: Embedder | None = None) -> None:
        if embedder is None:
            run_job("ingest", corpus, "--data", store, *self._config_flags)
            return
        with _JobWithoutRay("ingest", Settings(data=str(store)), _Silent()) as job:
            job.driver.kept("listed", lambda: [embedder])
            ingest(job, [corpus], RowFormat())
        run_job("compact", "--data", store)

    @contextmanager
    def serving(self, store: Path | str) -> Iterator[Target]:
        port, started = free_port(), time.monotonic()
        url = f"http://{LOOPBACK}:{port}"
        command = [
            PROGRAM,
            "serve",
            "--data",
            str(store),
            "--host",
            LOOPBACK,
            "--port",
            str(port),
            *self._config_flags,
        ]
        with running(command, lambda _: answers(url, "/health/ready"), os.environ | self._variables):
            self.start_seconds = time.monotonic() - started
            yield Target(url, with_a_key(store) if "SCOPEFUSE_AUTH" in self._variables else {})

    @contextmanager
    def holding(self, corpus: Path) -> Iterator[httpx.Client]:
        """A client of a server with a temporary store of these records."""
        with TemporaryDirectory() as folder:
            store = Path(folder, "store")
            self.load(corpus, store)
            with self.serving(store) as target, connect(target.url) as client:
                yield client


def with_a_key(store: Path | str, kind: str = "--all-scopes") -> dict[str, str]:
    key = run_job("keys", "create", kind, "--expires", "1d", "--data", store).summary
    return {"Authorization": f"Bearer {key['token']}"}


class _JobWithoutRay(Job):
    """Ray's workers would load the real model."""

    def scale_out(self, *_: object, **__: object) -> None:
        pass


class _Silent:
    def show(self, stage: str, done: int, total: int | None) -> None:
        pass

    def remark(self, text: str) -> None:
        click.echo(text, err=True)
