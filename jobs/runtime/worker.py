"""What one of a job's processes keeps from task to task."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Executor
from typing import Any, TypeVar

from cluster.models.embedders import ONNX_THREADS, load_embedder, load_embedders
from cluster.models.embedders.base import Embedder
from cluster.models.failures import IN_A_JOB
from cluster.store import Store
from schemas.settings.root import Settings

Value = TypeVar("Value")

RESUME = "run the command again to go on"


class Worker:
    def __init__(
        self,
        settings: Settings,
        threads: int = ONNX_THREADS,
        writes: bool = False,
        urgent: Executor | None = None,
    ) -> None:
        self.settings = settings
        self.await_predecessor: Callable[[], None] = lambda: None
        """In a chain, blocks until the task before this one has ended."""
        self._threads = threads
        self._writes = writes
        self._urgent = urgent
        self._latest: tuple[Hashable, Any] = None, None
        self._kept: dict[Hashable, Any] = {}
        self._runner = asyncio.Runner()
        self._context = contextvars.copy_context()
        self._context.run(IN_A_JOB.set, True)

    @functools.cached_property
    def store(self) -> Store:
        # Lance's threads take the priority of the one that first uses it.
        return self.urgently(lambda: Store(self.settings.data, for_writing=self._writes))

    def urgently(self, work: Callable[[], Value]) -> Value:
        """At the usual priority. For a commit, since a server's writes to that table wait for it."""
        urgent, self._urgent = self._urgent, None  # or a call within the work would wait for its own thread
        try:
            return work() if urgent is None else urgent.submit(work).result()
        finally:
            self._urgent = urgent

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

    def kept_until_the_next(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """For what is too large to keep several of, such as the keys of a scope that many tasks share."""
        if self._latest[0] != key:
            self._latest = None, None  # frees it first
            self._latest = key, make()
        value: Value = self._latest[1]
        return value

    def wait_for(self, coroutine: Coroutine[Any, Any, Value]) -> Value:
        return self._runner.run(coroutine, context=self._context)

    def close(self) -> None:
        self._runner.close()
