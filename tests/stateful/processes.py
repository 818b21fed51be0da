"""Stand-ins for the processes around one store. They share nothing but its folder, and start in a millisecond."""

import asyncio
import functools
from typing import Any, NamedTuple
from urllib.parse import urlencode

import numpy as np
import orjson

from cluster.maintenance.upkeep import Upkeep
from cluster.store import Store
from jobs.runtime.job import Job
from schemas.settings.root import Settings
from serve_app.api import create_api
from serve_app.http.state import ServerState
from tests.jobs.support import Watcher
from tests.stateful.model import WIDTHS, unit_vector
from tests.support import new_engine


class Response(NamedTuple):
    status: int
    body: Any
    etag: str | None


class Unavailable(Exception):
    """An answer of 5xx, after which a write may or may not have landed."""


class Embedder:
    """The mock server's model without the request. Jobs load theirs from the settings, and so use the server."""

    batch_size, concurrency = 64, 1

    def __init__(self, mock, name):
        self.info = mock.embedder(name, dimensions=WIDTHS[name]).info

    async def embed(self, texts, purpose):
        return np.array([unit_vector(text, self.info.name) for text in texts], np.float32)


class UnrecordedJob(Job):
    def report_to_store(self):
        """Its heartbeats would pass failpoints from another thread, at moments that no seed repeats."""


class Node:
    """A server, a keeper, and a place to run jobs. One thread at a time may use it."""

    def __init__(self, mock):
        self._embedders = [Embedder(mock, name) for name in WIDTHS]
        self._defaults = {
            "embedding": "old",
            "embeddings": {name: mock.section(name, dimensions=width) for name, width in WIDTHS.items()},
            "jobs": {"cleanup_grace": 0},
        }
        self._loop = asyncio.new_event_loop()
        self._state = self._app = None

    def start(self, **settings):
        self.settings = self._defaults | settings
        self.restart_server()
        self.restart_keeper()

    def restart_server(self):
        engine = new_engine(embedders=self._embedders, **self.settings)
        if self._state is None:
            self._state = ServerState(engine)
            self._app = create_api(self._state)
        self._state.__init__(engine)  # the routes stay, since they take long to build and hold no state

    def restart_keeper(self):
        vars(self).pop("keeper", None)

    @functools.cached_property
    def keeper(self):
        return Upkeep(Store(self.settings["data"]), Settings(**self.settings))

    def run_job(self, work, *arguments, **settings):
        with UnrecordedJob(work.__name__, Settings(**self.settings | settings), Watcher()) as job:
            work(job, *arguments)
        assert job.failures == []

    def request(self, method, path, body=None, if_match=None, **query):
        """Straight to the ASGI application, since a test client takes longer than most requests."""
        content, sent = b"" if body is None else orjson.dumps(body), []
        headers = {"host": "localhost", "content-type": "application/json", "content-length": len(content)}
        headers |= {"if-match": if_match} if if_match else {}
        incoming = [{"type": "http.request", "body": content}]

        async def receive():
            return incoming.pop() if incoming else await asyncio.Future()

        async def send(message):
            sent.append(message)

        connection = {
            "type": "http",
            "scheme": "http",
            "method": method,
            "path": path,
            "raw_path": path.encode(),
            "query_string": urlencode(query).encode(),
            "headers": [(name.encode(), str(value).encode()) for name, value in headers.items()],
        }
        self._loop.run_until_complete(self._app(connection, receive, send))
        status, etag = sent[0]["status"], dict(sent[0]["headers"]).get(b"etag", b"").decode()
        answer = orjson.loads(b"".join(message["body"] for message in sent[1:]) or "null")
        if status >= 500:
            raise Unavailable(answer["error"])
        return Response(status, answer, etag)

    def close(self):
        self._loop.close()
