"""Loading, tuning and starting the baseline, which `baseline_app` serves."""

import asyncio
import itertools
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.processes import LOOPBACK, free_port, running
from benchmarks.search_api import LIMIT, UNIFIED_ROUTE, Target
from cluster.models.embedders import load_embedder
from cluster.models.embedders.base import Embedder

TABLE = "records"
MODEL = "minilm"
WORKERS = 2
REFINE_FACTOR = 2
ROWS_AT_ONCE = 20_000
MOST_SCOPES_FOR_A_BITMAP = 1000
LEAST_RECALL = 0.95


class Baseline:
    name = store_name = "baseline"

    def __init__(self) -> None:
        self.probes: int | None = None
        """Of the vector index, which only a table of one scope has."""

    def load(self, corpus: Path, store: Path, embedder: Embedder | None = None) -> None:
        import lancedb  # it takes seconds
        from lancedb.index import FTS, Bitmap, BTree, IvfSq

        model, scopes = embedder or load_embedder(MODEL), set[str]()
        with corpus.open(encoding="utf-8") as lines:
            pieces = []
            while rows := list(map(json.loads, itertools.islice(lines, ROWS_AT_ONCE))):
                columns = {name.strip("_"): [row[name] for row in rows] for name in ("_id", "scope", "text")}
                vectors = asyncio.run(model.embed(columns["text"], "passage"))
                pieces.append(
                    pa.table(
                        columns
                        | {"vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])}
                    )
                )
                scopes.update(columns["scope"])

        async def write(records: pa.Table) -> None:
            table = await (await lancedb.connect_async(store)).create_table(TABLE, records)
            await table.create_index("text", config=FTS(stem=True, remove_stop_words=True))
            if len(scopes) == 1:
                partitions = math.isqrt(len(records)) // 2
                index: Any = IvfSq(num_partitions=partitions, sample_rate=64, max_iterations=20)
                await table.create_index("vector", config=index)
            else:
                # No vector index: the prefilter leaves one scope's rows, which are searched exactly, as in scopefuse.
                await table.create_index(
                    "scope", config=Bitmap() if len(scopes) <= MOST_SCOPES_FOR_A_BITMAP else BTree()
                )

        asyncio.run(write(pa.concat_tables(pieces)))

    def tune(self, store: Path, queries: list[str]) -> list[set[str]]:
        """Take the fewest probes that reach the recall. Returns each query's true nearest records."""
        import lance

        table = lance.dataset(store / f"{TABLE}.lance")
        vectors = asyncio.run(load_embedder(MODEL).embed(queries, "query"))
        columns = (batch["vector"].flatten().to_numpy() for batch in table.to_batches(["vector"]))
        cosines = np.concatenate([column.reshape(-1, vectors.shape[1]) @ vectors.T for column in columns])
        truths = [
            set(table.take(np.argpartition(own, -LIMIT)[-LIMIT:], ["id"])["id"].to_pylist())
            for own in cosines.T
        ]
        for self.probes in (math.ceil(1.25**step) for step in itertools.count()):
            options = {"column": "vector", "k": LIMIT, "nprobes": self.probes, "refine_factor": REFINE_FACTOR}
            found = (
                table.to_table(["id", "_distance"], nearest=options | {"q": vector})["id"].to_pylist()
                for vector in vectors
            )
            if sum(map(len, map(set.intersection, truths, found))) >= LEAST_RECALL * LIMIT * len(truths):
                break
        return truths

    @contextmanager
    def serving(self, store: Path) -> Iterator[Target]:
        port = free_port()
        command = [sys.executable, "-m", "uvicorn", "benchmarks.peers.baseline_app:app", "--no-access-log"]
        command += ["--app-dir", str(Path(__file__).parents[2]), "--workers", str(WORKERS)]
        command += ["--host", LOOPBACK, "--port", str(port)]
        # Otherwise uvicorn restarts a worker that is slow to answer its ping while the cores are full.
        command += ["--timeout-worker-healthcheck", "60"]
        # At its default level Lance logs a deprecation warning for every search that selects columns.
        env = {
            **os.environ,
            "BASELINE_STORE": str(store),
            "BASELINE_PROBES": str(self.probes or 0),
            "LANCEDB_LOG": "error",
        }
        # A health check would pass with one worker up, which would then get every connection.
        with running(command, lambda output: output.count("Application startup complete") >= WORKERS, env):
            yield Target(f"http://{LOOPBACK}:{port}", route=UNIFIED_ROUTE)
