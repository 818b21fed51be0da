"""A real HTTP server on loopback that answers /v1/embeddings and /v1/rerank, with faults to switch on.

with mock_models() as mock:
    api = open_api(mock.embedder(timeout=0.2))
    mock.faults.down = True
    ...
    mock.recover()
"""

import json
import re
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from cluster.models.embedders import load_embedders
from cluster.models.rerankers import load_reranker
from schemas.settings.root import Settings

WIDTH = 64


@dataclass
class Faults:
    down: bool = False  # hangs up without an answer
    slow: bool = False  # holds each answer until `recover`
    status: int | None = None  # answers with this error, whose body repeats the Authorization header
    times: int | None = None  # `down` and `status` end after this many requests
    retry_after: str | None = None
    width: int | None = None  # whatever `dimensions` asks for
    shuffled: bool = False
    max_characters: int | None = None  # 400 for a request that holds a longer text
    refused_word: str | None = None  # 400 for a request that holds it
    vectors: dict = field(default_factory=dict)  # by text, in place of the usual one
    scores: dict = field(default_factory=dict)  # by document; None leaves the document out
    answer: bytes | None = None  # the whole body of a 200
    service: Callable | None = None  # from tests/model_services.py; may answer in place of the usual route


class Request(NamedTuple):
    path: str
    body: dict
    authorization: str | None
    time: float


def words(text):
    return re.findall(r"\w+", text.lower())


def vector_of(text, model="mock", width=WIDTH):
    """Counts of hashed words, so not of unit length. Each model has a space of its own."""
    vector = [0.01] * width
    for word in words(text):
        vector[zlib.crc32(f"{word} {model}".encode()) % width] += 1
    return vector


def relevance_of(query, document):
    """The share of the document's words that the query has."""
    return sum(word in words(query) for word in words(document)) / max(len(words(document)), 1)


class MockModels(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.faults = Faults()
        self.requests = []
        self.changed = threading.Condition()

    def recover(self):
        with self.changed:
            self.faults = Faults()
            self.changed.notify_all()

    def section(self, model="mock", **settings):
        """The value of `reranker`, or of an entry of `embeddings`."""
        return {"url": self.url, "model": model, **settings}

    def embedder(self, model="mock", **settings):
        return load_embedders(Settings(embedding=model, embeddings={model: self.section(model, **settings)}))[
            0
        ]

    def reranker(self, **settings):
        return load_reranker(Settings(reranker=self.section(**settings)))

    def answer(self, request):
        """A status and a body, or None to hang up."""
        with self.changed:
            self.requests.append(request)
            self.changed.wait_for(lambda: not self.faults.slow)
            faults = self.faults
            failing = (faults.down or faults.status) and faults.times != 0
            if failing and faults.times:
                faults.times -= 1
        if failing:
            return None if faults.down else (faults.status, {"error": f"no, {request.authorization}"})
        if faults.answer is not None:
            return 200, faults.answer
        route = {"/v1/embeddings": _embeddings, "/v1/rerank": _rerank}.get(request.path)
        if route is None:
            return 404, {"error": "no such route"}
        usual = route(request.body, faults)
        return (faults.service and faults.service(request.body, usual[1])) or usual


def _embeddings(body, faults):
    texts = body["input"]
    if faults.max_characters and max(map(len, texts)) > faults.max_characters:
        return 400, {"error": "an input is too long"}
    if any(faults.refused_word in words(text) for text in texts):
        return 400, {"error": "an input is not allowed"}
    width = faults.width or body.get("dimensions", WIDTH)
    data = [
        {"index": index, "embedding": faults.vectors.get(text, vector_of(text, body["model"], width))}
        for index, text in enumerate(texts)
    ]
    return 200, {"object": "list", "data": data[1::2] + data[::2] if faults.shuffled else data}


def _rerank(body, faults):
    results = [
        {"index": index, "relevance_score": score}
        for index, document in enumerate(body["documents"])
        if (score := faults.scores.get(document, relevance_of(body["query"], document))) is not None
    ]
    return 200, {"results": sorted(results, key=lambda result: -result["relevance_score"])[: body["top_n"]]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # the client gave up, even in mid-request
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(Request(self.path, body, self.headers["Authorization"], time.time()))
        if answer is None:
            self.close_connection = True
            return
        status, content = answer
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        if status != 200 and self.server.faults.retry_after:
            self.send_header("Retry-After", self.server.faults.retry_after)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def mock_models():
    with MockModels() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.recover()
            server.shutdown()
