"""A floor: scopefuse's three deployments and the calls between them, with nothing to do."""

import asyncio
import functools
import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from benchmarks.processes import LOOPBACK, free_port, running
from benchmarks.search_api import Target
from cluster.concurrency.coalescer import Coalescer
from cluster.models.embedders.base import Embedder
from cluster.ray_runtime import ray_cluster, serving
from schemas.families import TYPES_BY_MODE

READY = "ready"


class EmptyTopology:
    name = store_name = "empty topology"

    def load(self, corpus: Path, store: Path, embedder: Embedder | None = None) -> None:
        store.mkdir()

    @contextmanager
    def serving(self, store: Path) -> Iterator[Target]:
        port = free_port()
        with running([sys.executable, "-m", __name__, str(port)], lambda output: READY in output.split()):
            yield Target(f"http://{LOOPBACK}:{port}")


class Channel:
    async def search(self, queries: list[str]) -> list[None]:
        return [None] * len(queries)


class Fusion:
    def __init__(self, **channels: Any) -> None:
        async def ask(types: tuple[str, ...], queries: list[str]) -> list[None]:
            answers = await asyncio.gather(*(handles[type_].search.remote(queries) for type_ in types))
            return list(answers[0])

        handles = {
            name: own.options(request_serialization="pickle", response_serialization="pickle")
            for name, own in channels.items()
        }
        self._queues = {
            mode: Coalescer(functools.partial(ask, types), 2) for mode, types in TYPES_BY_MODE.items()
        }

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http":
                body = json.loads(await Request(scope, receive).body())
                await self._queues[body["mode"]].submit(body["query"])
                await Response(b'{"results":[]}')(scope, receive, send)

        return answer


def main(port: int) -> None:
    with ray_cluster(None):
        from ray import serve

        def bind(name: str, replica: type, **arguments: object) -> Any:
            return serve.deployment(name=name, max_ongoing_requests=1000, ray_actor_options={"num_cpus": 0})(
                replica
            ).bind(**arguments)

        channels = {name: bind(name, Channel) for name in TYPES_BY_MODE["hybrid"]}
        with serving(bind("fusion", serve.ingress()(Fusion), **channels), LOOPBACK, port):
            print(READY, flush=True)
            while True:
                time.sleep(0.2)


if __name__ == "__main__":
    main(int(sys.argv[1]))
