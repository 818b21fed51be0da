"""The two clients, which offer the same operations."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from scopefuse.client.exchange import Operation, Page, http_options, run, run_async
from scopefuse.client.memories import Memory
from scopefuse.client.operations import adding, appending, changing, reading, scoping

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Method = TypeVar("Method", bound=Callable[..., Any])

DEFAULT_URL = "http://127.0.0.1:8000"
TIMEOUT_SECONDS = 120
RETRIES = 3


def _blocking(
    operation: Callable[Arguments, Operation[Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    def method(self: "Client", /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return run(self._http, self._retries, operation(*arguments, **options))

    return _documented_as(operation, method)


def _awaitable(
    operation: Callable[Arguments, Operation[Result]],
) -> Callable[Concatenate["AsyncClient", Arguments], Coroutine[Any, Any, Result]]:
    async def method(
        self: "AsyncClient", /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        return await run_async(self._http, self._retries, operation(*arguments, **options))

    return _documented_as(operation, method)


def _iterating(
    operation: Callable[Arguments, Operation[Page[Memory]]],
) -> Callable[Concatenate["Client", Arguments], Iterator[Memory]]:
    def method(
        self: "Client", /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Iterator[Memory]:
        rest: Operation[Page[Memory]] | None = operation(*arguments, **options)
        while rest:
            memories, rest = run(self._http, self._retries, rest)
            yield from memories

    return _documented_as(operation, method, Iterator[Memory])


def _iterating_async(
    operation: Callable[Arguments, Operation[Page[Memory]]],
) -> Callable[Concatenate["AsyncClient", Arguments], AsyncIterator[Memory]]:
    async def method(
        self: "AsyncClient", /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> AsyncIterator[Memory]:
        rest: Operation[Page[Memory]] | None = operation(*arguments, **options)
        while rest:
            memories, rest = await run_async(self._http, self._retries, rest)
            for memory in memories:
                yield memory

    return _documented_as(operation, method, AsyncIterator[Memory])


def _documented_as(operation: Callable[..., Any], method: Method, result: object = None) -> Method:
    """For `help` and notebooks. Type checkers follow the parameters by themselves."""
    signature = inspect.signature(operation)
    self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters, result = (
        [self, *signature.parameters.values()],
        result or signature.return_annotation.__args__[-1],
    )
    vars(method)["__signature__"] = inspect.Signature(parameters, return_annotation=result)
    method.__name__ = method.__qualname__ = operation.__name__.rstrip("_")
    method.__doc__ = operation.__doc__
    return method


class Client:
    """A connection to a scopefuse server. It is safe to share between threads."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        token: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retries: int = RETRIES,
    ) -> None:
        self._http = httpx.Client(**http_options(url, token, timeout))
        self._retries = max(0, retries)
        self._arguments: dict[str, Any] = {"url": url, "token": token, "timeout": timeout, "retries": retries}

    add = _blocking(adding.add)
    add_many = _blocking(adding.add_many)
    add_messages = _blocking(appending.add_messages)
    search = _blocking(reading.search)
    feedback = _blocking(reading.feedback)
    get = _blocking(reading.get)
    list = _iterating(reading.list_)
    count = _blocking(reading.count)
    update = _blocking(changing.update)
    delete = _blocking(changing.delete)
    delete_where = _blocking(changing.delete_where)
    scopes = _blocking(scoping.scopes)
    scope_settings = _blocking(scoping.scope_settings)
    configure_scope = _blocking(scoping.configure_scope)
    erase_scope = _blocking(scoping.erase_scope)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        token: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
        retries: int = RETRIES,
    ) -> None:
        self._http_options = http_options(url, token, timeout)
        self._http_by_loop: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}
        self._retries = max(0, retries)
        self._arguments: dict[str, Any] = {"url": url, "token": token, "timeout": timeout, "retries": retries}

    add = _awaitable(adding.add)
    add_many = _awaitable(adding.add_many)
    add_messages = _awaitable(appending.add_messages)
    search = _awaitable(reading.search)
    feedback = _awaitable(reading.feedback)
    get = _awaitable(reading.get)
    list = _iterating_async(reading.list_)
    count = _awaitable(reading.count)
    update = _awaitable(changing.update)
    delete = _awaitable(changing.delete)
    delete_where = _awaitable(changing.delete_where)
    scopes = _awaitable(scoping.scopes)
    scope_settings = _awaitable(scoping.scope_settings)
    configure_scope = _awaitable(scoping.configure_scope)
    erase_scope = _awaitable(scoping.erase_scope)

    @property
    def _http(self) -> httpx.AsyncClient:
        """Connections belong to the event loop that opened them, and frameworks run one loop after another."""
        if (http := self._http_by_loop.get(loop := asyncio.get_running_loop())) is None:
            http = httpx.AsyncClient(**self._http_options)
            living = {other: its for other, its in self._http_by_loop.items() if not other.is_closed()}
            self._http_by_loop = living | {loop: http}
        return http

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
