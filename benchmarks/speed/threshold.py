"""From what size a vector index beats exact search, which sets the default of `huge_scope_rows`."""

import asyncio
import functools
import time
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.derived_vectors import DerivedVectors
from benchmarks.speed.rounds import Figures, Reading, Run
from benchmarks.workload import Workload
from cluster.models.embedders import load_embedder
from cluster.store import Store
from cluster.store.vector_tables import IndexedVectors, write_vector_table
from retrieval.index.stored_vectors import Matrix
from schemas.storage import tables

SIZES = 12_500, 25_000, 50_000, 100_000
QUERIES = 400
CANDIDATES = 30  # for a search of ten


def threshold(run: Run) -> Iterator[Reading]:
    workload = Workload(run.turns, 1, max(SIZES))
    vectors = asyncio.run(DerivedVectors(workload, run.work).embed(list(workload.texts()), "passage"))
    texts = [query.text for query in islice(workload.queries(), QUERIES)]
    queries = asyncio.run(load_embedder("minilm").embed(texts, "query"))
    return run.in_turns(
        {f"{size:,} vectors": functools.partial(_both_ways, vectors[:size], queries) for size in SIZES}
    )


def _both_ways(vectors: Matrix, queries: Matrix) -> Figures:
    def p50(search: Callable[[Matrix], object]) -> float:
        times = []
        for query in queries:
            started = time.perf_counter()
            search(query)
            times.append(time.perf_counter() - started)
        return 1000 * median(times[len(times) // 2 :])  # the first half warms the index

    rows, width = vectors.shape
    keys = [[""] * rows, [""] * rows, [1] * rows, [0] * rows]
    columns = [*keys, pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)]
    with TemporaryDirectory() as folder:
        table = Store(folder, 1).table("vectors")
        write_vector_table(
            table, width, iter(pa.table(columns, schema=tables.vector_table(width)).to_batches())
        )
        index = IndexedVectors(table, width, rows, vectors.nbytes)
        return {
            "exact ms": p50(lambda query: np.vecdot(vectors, query).argpartition(-CANDIDATES)),
            "indexed ms": p50(lambda query: index.take(np.sort(index.nearest(query, CANDIDATES))) @ query),
        }
