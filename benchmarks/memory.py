"""How much each replica grows while its cache is filled with odd scopes. For Linux."""

import asyncio
import math
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx
import numpy as np
import psutil
import pyarrow as pa
from numpy.typing import NDArray
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.odd_scopes import odd_records
from benchmarks.systems import Scopefuse
from cluster.channels.lexical import LexicalChannels
from cluster.channels.vector import VectorChannels
from cluster.engine import Engine
from cluster.models.embedders import load_embedder
from cluster.store import Store, scan, scope_hash
from schemas.api.artifacts import BatchRequest
from schemas.settings.root import Settings
from serve_app.telemetry.metrics import REPORT_SECONDS

# Each kind's records in a scope, and its scopes for 128 MiB: enough to overflow the cache that it burdens most.
SHAPES = {
    "220 UUIDs": (1000, 10),
    "One long token": (1000, 12),
    "32 distinct tags": (1000, 16),
    "Long, distinct names": (1000, 48),
    "64 KB of metadata": (250, 8),
    "Three vectors, little text": (2000, 20),
}
REPLICAS = ("fusion", "lexical", "vector")
RECORDS_IN_A_BATCH = 125
CLIENTS = 8
PATIENCE_SECONDS = (
    300  # on a busy machine, a scope could otherwise be evicted before its search is sent again
)
WIDTH = 384
MIB = 2**20


class _RandomVectors:
    """Under the default model's name, which would take minutes over these texts."""

    batch_size, concurrency = 1000, 1

    def __init__(self) -> None:
        self.info = load_embedder("minilm").info

    async def embed(self, texts: Sequence[str], *_: object, **__: object) -> NDArray[np.float32]:
        vectors = np.random.default_rng().standard_normal((len(texts), WIDTH), np.float32)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


async def _write(data: Path, scope_id: str, kind: str, count: int) -> Store:
    settings, store = Settings(data=str(data), shards=1), Store(str(data), 1)
    vector = VectorChannels(store, settings.cache_size, [_RandomVectors()])
    engine = Engine(settings, store, LexicalChannels(store, settings.cache_size), vector, None)
    records = odd_records(kind, count)
    for start in range(0, count, RECORDS_IN_A_BATCH):
        batch = {"artifacts": records[start : start + RECORDS_IN_A_BATCH]}
        await engine.batch(scope_id, BatchRequest.model_validate(batch))
    return store


def _add_scopes(store: Store, scope_ids: list[str], kind: str, count: int) -> None:
    """One is written as a user would, and its rows are copied. Scopes share nothing in memory."""
    with TemporaryDirectory() as folder:
        snapshot = asyncio.run(_write(Path(folder, "store"), "model", kind, count)).shards()[0].latest()
        rows = pa.concat_tables(scan(snapshot, snapshot.schema.names))
    for scope_id in scope_ids:
        for name, value in (("scope_id", scope_id), ("scope_hash", scope_hash(scope_id))):
            rows = rows.set_column(
                rows.column_names.index(name), rows.field(name), pa.repeat(value, len(rows))
            )
        shard = store.shard_of(scope_id)
        shard.append(rows, shard.latest())


def _written_store(work: Path, scopes: dict[str, list[str]]) -> Path:
    """Reuses one that was written to the end."""
    data, finished = work / "store", work / "finished"
    if not finished.exists():
        shutil.rmtree(data, ignore_errors=True)
        store = Store(str(data), Settings().shards)
        _add_scopes(store, ["first"], "Three vectors, little text", 10)
        for kind, (count, _) in SHAPES.items():
            click.echo(f"Writing {len(scopes[kind])} scopes: {kind}", err=True)
            _add_scopes(store, scopes[kind], kind, count)
        finished.touch()
    return data


def _search(client: httpx.Client, scope_id: str) -> None:
    for profile in ("contextual", "classic"):
        body = {"query": "text", "mode": "hybrid", "profile": profile}
        path = f"/v1/scopes/{scope_id}/artifacts/atomic-memory/search"
        client.post(path, json=body).raise_for_status()


def _replicas() -> dict[str, psutil.Process]:
    titles = {" ".join(own.cmdline()).lower(): own for own in psutil.Process().children(recursive=True)}
    return {
        name: next(
            own
            for title, own in titles.items()
            if "servereplica" in title and name in title.rpartition(":")[2]
        )
        for name in REPLICAS
    }


def _resident(process: psutil.Process) -> tuple[int, int]:
    """Now, and the most ever, as the kernel has counted."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    now, peak = (int(status[name].split()[0]) * 1024 for name in ("VmRSS", "VmHWM"))
    return now, peak


def _counted(client: httpx.Client) -> dict[str, float]:
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    (samples,) = (family.samples for family in families if family.name == "scopefuse_cache_bytes")
    return {sample.labels["deployment"]: sample.value for sample in samples}


@click.command(help=__doc__)
@click.option("--cache-mib", default=128, show_default=True, help="The server's cache_size.")
@click.option(
    "--work", type=click.Path(path_type=Path), help="A folder that keeps the store for another run."
)
def main(cache_mib: int, work: Path | None) -> None:
    cache_bytes = cache_mib * MIB
    scopes = {
        kind: [f"kind{place}-{number}" for number in range(math.ceil(copies * cache_mib / 128))]
        for place, (kind, (_, copies)) in enumerate(SHAPES.items())
    }
    with TemporaryDirectory() as folder:
        data = _written_store((work or Path(folder)).absolute() / f"odd-scopes-{cache_mib}", scopes)
        (config := Path(folder, "settings.yaml")).write_text(f"limits: {{read_timeout: {PATIENCE_SECONDS}}}")
        with (
            Scopefuse(config, cache_size=cache_bytes, upkeep_interval=3600).serving(data) as target,
            httpx.Client(base_url=target.url, timeout=PATIENCE_SECONDS, trust_env=False) as client,
            ThreadPoolExecutor(CLIENTS) as clients,
        ):
            _search(client, "first")
            replicas = _replicas()
            before = {name: _resident(process)[0] for name, process in replicas.items()}
            click.echo("As shares of cache_size: counted / growth when settled / growth at the peak so far\n")
            click.echo(f"| After scopes of | {' | '.join(REPLICAS)} |\n|{' --- |' * (1 + len(REPLICAS))}")
            for kind, scope_ids in scopes.items():
                list(clients.map(lambda scope_id: _search(client, scope_id), scope_ids))
                time.sleep(REPORT_SECONDS + 0.5)
                counted, cells = _counted(client), []
                for name, process in replicas.items():
                    sizes = counted[name], *(size - before[name] for size in _resident(process))
                    cells.append(" / ".join(f"{size / cache_bytes:.2f}" for size in sizes))
                click.echo(f"| {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
