"""scopefuse's default model behind OpenAI's embeddings route, for a peer that can load none itself."""

import orjson
from fastapi import FastAPI, Request, Response

from cluster.models.embedders import load_embedder

app = FastAPI()
model = load_embedder("minilm")


@app.post("/v1/embeddings")
async def embed(request: Request) -> Response:
    texts = (await request.json())["input"]
    vectors = await model.embed([texts] if isinstance(texts, str) else texts, "query")
    data = [{"object": "embedding", "index": n, "embedding": vector} for n, vector in enumerate(vectors)]
    answer = {
        "object": "list",
        "model": "minilm",
        "data": data,
        "usage": {"prompt_tokens": 0, "total_tokens": 0},
    }
    return Response(orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
