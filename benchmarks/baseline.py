"""What a user would write instead of scopefuse: FastAPI over one LanceDB table, with the same model."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

import lancedb
import orjson
import pyarrow as pa
from fastapi import FastAPI, Request, Response
from lancedb.expr import col, lit
from lancedb.index import FTS, Bitmap
from pydantic import BaseModel

from benchmarks.datasets import read_rows
from benchmarks.search_api import ROUTE
from cluster.embedders import load_embedder

TABLE = "records"
MODEL = "minilm"


async def load_table(corpus: Path, store: Path) -> None:
    rows = read_rows(corpus)
    texts = list(dict.fromkeys(row["text"] for row in rows))
    vectors = await load_embedder(MODEL).embed(texts, "passage")
    position = {text: number for number, text in enumerate(texts)}
    row_vectors = vectors[[position[row["text"]] for row in rows]]
    records = pa.table(
        {
            "id": [row["_id"] for row in rows],
            "scope": [row["scope"] for row in rows],
            "text": [row["text"] for row in rows],
            "vector": pa.FixedSizeListArray.from_arrays(row_vectors.ravel(), vectors.shape[1]),
        }
    )
    database = await lancedb.connect_async(store)
    table = await database.create_table(TABLE, records)
    await table.create_index("text", config=FTS(stem=True, remove_stop_words=True))
    # No vector index: the prefilter leaves one scope's rows, which are searched exactly, as in scopefuse.
    await table.create_index("scope", config=Bitmap())


@asynccontextmanager
async def open_table_and_model(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
    # LanceDB's default never looks for other processes' writes. scopefuse does, so this favours the baseline.
    database = await lancedb.connect_async(os.environ["BASELINE_STORE"])
    yield {"table": await database.open_table(TABLE), "embedder": load_embedder(MODEL)}


app = FastAPI(lifespan=open_table_and_model)


class Search(BaseModel):
    query: str
    mode: Literal["text", "hybrid"]
    limit: int


@app.post(ROUTE)
async def search(scope: str, body: Search, request: Request) -> Response:
    query = request.state.table.query().nearest_to_text(body.query)
    if body.mode == "hybrid":
        (vector,) = await request.state.embedder.embed([body.query], "query")
        query = query.nearest_to(vector)
    rows = await query.where(col("scope") == lit(scope)).select(["id", "text"]).limit(body.limit).to_list()
    results = [{"artifact_id": row["id"], "content": {"text": row["text"]}} for row in rows]
    return Response(orjson.dumps({"results": results}), media_type="application/json")
