"""What one of a job's processes keeps from task to task."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar

from cluster.models.embedders import ONNX_THREADS, load_embedder, load_embedders
from cluster.models.embedders.base import Embedder
from cluster.models.failures import IN_A_JOB
from cluster.store import Store
from schemas.settings.root import Settings

Value = TypeVar("Value")


class Worker:
    def __init__(self, settings: Settings, threads: int = ONNX_THREADS, writes: bool = False) -> None:
        self.settings = settings
        self._threads = threads
        self._writes = writes
        self._kept: dict[Hashable, Any] = {}
        self._runner = asyncio.Runner()
        self._context = contextvars.copy_context()
        self._context.run(IN_A_JOB.set, True)

    @functools.cached_property
    def store(self) -> Store:
        return Store(self.settings.data, for_writing=self._writes)

    def listed_embedders(self) -> list[Embedder]:
        return self.kept("listed", lambda: load_embedders(self.settings, self._threads))

    def embedder(self, name: str) -> Embedder:
        """Loads a model by name, even one that the settings do not list."""
        return self.kept(
            ("model", name), lambda: load_embedder(*self.settings.embedding_named(name), self._threads)
        )

    def kept(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._kept:
            self._kept[key] = make()
        value: Value = self._kept[key]
        return value

    def wait_for(self, coroutine: Coroutine[Any, Any, Value]) -> Value:
        return self._runner.run(coroutine, context=self._context)

    def close(self) -> None:
        self._runner.close()
