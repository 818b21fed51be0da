"""The two clients, which offer the same operations."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from scopefuse.client import operations
from scopefuse.client.exchange import Operation, http_options, run, run_async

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


def _documented_as(operation: Callable[..., Any], method: Method) -> Method:
    """For `help` and notebooks. Type checkers follow the parameters by themselves."""
    signature = inspect.signature(operation)
    self = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters, result = [self, *signature.parameters.values()], signature.return_annotation.__args__[-1]
    vars(method)["__signature__"] = inspect.Signature(parameters, return_annotation=result)
    method.__name__ = method.__qualname__ = operation.__name__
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

    add = _blocking(operations.add)
    add_many = _blocking(operations.add_many)
    search = _blocking(operations.search)
    get = _blocking(operations.get)
    delete = _blocking(operations.delete)
    scopes = _blocking(operations.scopes)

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
        self._http = httpx.AsyncClient(**http_options(url, token, timeout))
        self._retries = max(0, retries)

    add = _awaitable(operations.add)
    add_many = _awaitable(operations.add_many)
    search = _awaitable(operations.search)
    get = _awaitable(operations.get)
    delete = _awaitable(operations.delete)
    scopes = _awaitable(operations.scopes)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
