"""What a user would write instead of scopefuse: FastAPI over one LanceDB table, with the same model."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

import lancedb
import orjson
from fastapi import FastAPI, Request, Response
from lancedb.expr import col, lit
from pydantic import BaseModel

from benchmarks.peers.baseline import MODEL, REFINE_FACTOR, TABLE
from benchmarks.search_api import UNIFIED_ROUTE
from cluster.models.embedders import load_embedder

PROBES = int(os.environ["BASELINE_PROBES"])  # with any, the table holds one scope


@asynccontextmanager
async def open_table_and_model(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
    # LanceDB's default never looks for other processes' writes. scopefuse does, so this favours the baseline.
    database = await lancedb.connect_async(os.environ["BASELINE_STORE"])
    yield {"table": await database.open_table(TABLE), "embedder": load_embedder(MODEL)}


app = FastAPI(lifespan=open_table_and_model)


class Search(BaseModel):
    query: str
    mode: Literal["text", "vector", "hybrid"]
    limit: int


@app.post(UNIFIED_ROUTE)
async def search(scope: str, body: Search, request: Request) -> Response:
    query = request.state.table.query()
    if body.mode != "vector":
        query = query.nearest_to_text(body.query)
    if body.mode != "text":
        (vector,) = await request.state.embedder.embed([body.query], "query")
        query = query.nearest_to(vector)
        query = query.nprobes(PROBES).refine_factor(REFINE_FACTOR) if PROBES else query
    if not PROBES:
        query = query.where(col("scope") == lit(scope))
    rows = await query.select(["id", "text"]).limit(body.limit).to_list()
    results = [{"artifact_id": row["id"], "content": {"text": row["text"]}} for row in rows]
    return Response(orjson.dumps({"results": results}), media_type="application/json")
