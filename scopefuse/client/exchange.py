"""Requests and their retries, as generators that a blocking and an asynchronous loop can both drive."""

import asyncio
import math
import random
import time
from collections.abc import Generator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import httpx

from scopefuse.client.encoding import encoded
from scopefuse.client.errors import Error, UnavailableError, error_class, invalid_argument

Result = TypeVar("Result")
Item = TypeVar("Item")

# scopefuse and PowerContext, which `migrate` reads, both mark every answer with it.
REQUEST_ID_HEADER = "X-PowerContext-Request-ID"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
LONGEST_NAME = 256  # of a scope's id; an artifact's is shorter
CONNECT_SECONDS = 10
BYTES_PER_FURTHER_SECOND = 10_000  # of waiting; two cores embed about three times as many
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 60


class Call(NamedTuple):
    """It must be safe to repeat."""

    method: str
    path: str
    body: object = None
    """Sent as JSON, which bytes already are."""
    params: Mapping[str, str | int] | None = None


class Reply(NamedTuple):
    body: Any
    headers: httpx.Headers
    is_of_a_repeat: bool = False
    """Whether an earlier attempt may have landed."""


Operation = Generator[Call, Reply, Result]
"""It is sent each call's reply, or has its `Error` thrown in."""


class Page(NamedTuple, Generic[Item]):
    items: list[Item]
    rest: "Operation[Page[Item]] | None"
    """Fetches the next page."""


def path_of(*parts: tuple[str, str] | str) -> str:
    """A pair is a parameter's name and its value."""
    for name, value in (part for part in parts if isinstance(part, tuple)):
        # httpx would resolve dots, and so ask for another resource.
        if not isinstance(value, str) or value in ("", ".", "..") or "/" in value:
            raise invalid_argument(name, "must be text, and not be empty, '.' or '..', or hold '/'")
        if len(value) > LONGEST_NAME:  # a URL has no room for just any length
            raise invalid_argument(name, "is too long")
    escaped = (
        part if isinstance(part, str) else quote(part[1], safe="", errors="surrogatepass") for part in parts
    )
    return "/v1/" + "/".join(escaped)


def memories_call(scope: str, route: str, body: object) -> Call:
    return Call("POST", path_of("scopes", ("scope", scope), "memories", route), body)


def http_options(
    url: str, token: str | None, timeout: float, names: tuple[str, str] = ("url", "token")
) -> dict[str, Any]:
    """`names` are what the user knows the first two by."""
    refusal = invalid_argument(names[0], "must look like http://127.0.0.1:8000")
    try:
        base = httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError, TypeError):
        raise refusal from None
    has_address = base.host and 0 <= (base.port or 0) < 2**16
    if base.scheme not in ("http", "https") or not has_address or base.query:
        raise refusal
    if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise invalid_argument("timeout", "must be a number of seconds above 0")
    headers = {"Content-Type": "application/json"}
    if token is not None:
        if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
            raise invalid_argument(names[1], "must be printable ASCII, and not be empty")
        headers["Authorization"] = f"Bearer {token}"
    return {
        "base_url": base,
        "headers": headers,
        "timeout": httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
        "trust_env": base.host not in LOOPBACK_HOSTS,  # a proxy could not reach this machine's loopback
    }


def single(call: Call) -> Operation[Reply]:
    return (yield call)


def run(http: httpx.Client, retries: int, operation: Operation[Result]) -> Result:
    steps = _steps(http, retries, operation)
    outcome: httpx.Response | httpx.RequestError | None = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            outcome = http.send(step) if isinstance(step, httpx.Request) else time.sleep(step)  # type: ignore[func-returns-value]
        except httpx.RequestError as error:
            outcome = error


async def run_async(http: httpx.AsyncClient, retries: int, operation: Operation[Result]) -> Result:
    steps = _steps(http, retries, operation)
    outcome: httpx.Response | httpx.RequestError | None = None
    while True:
        try:
            step = steps.send(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            outcome = await (http.send(step) if isinstance(step, httpx.Request) else asyncio.sleep(step))
        except httpx.RequestError as error:
            outcome = error


def _steps(
    http: httpx.Client | httpx.AsyncClient, retries: int, operation: Operation[Result]
) -> Generator[httpx.Request | float, Any, Result]:
    """Requests to send, and seconds to wait."""
    try:
        call = next(operation)
        while True:
            body = call.body if isinstance(call.body, bytes | None) else encoded(call.body)
            timeout = httpx.Timeout(http.timeout)
            timeout.read = timeout.read and timeout.read + len(body or b"") // BYTES_PER_FURTHER_SECOND
            request = http.build_request(
                call.method, call.path, content=body, params=call.params, timeout=timeout
            )
            is_repeat = False
            for attempt in range(retries + 1):
                outcome = yield request
                if attempt == retries or (pause := _pause_after(outcome, attempt)) is None:
                    break
                is_repeat |= _may_have_landed(outcome)
                yield pause
            if isinstance(reply := _reply(http.base_url, outcome), Error):
                reply.is_of_a_repeat = is_repeat
                call = operation.throw(reply)
            else:
                call = operation.send(reply._replace(is_of_a_repeat=is_repeat))
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _may_have_landed(outcome: httpx.Response | httpx.RequestError) -> bool:
    if isinstance(outcome, httpx.Response):
        return outcome.status_code != 429
    return not isinstance(outcome, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)


def _pause_after(outcome: httpx.Response | httpx.RequestError, attempt: int) -> float | None:
    """None if trying again would not help."""
    pause = FIRST_PAUSE_SECONDS * 2.0**attempt * random.uniform(0.5, 1)
    if isinstance(outcome, httpx.Response):
        is_of_a_proxy = outcome.status_code >= 500 and _refusal_in(outcome) is None
        if outcome.status_code not in (429, 503) and not is_of_a_proxy:
            return None
        if (asked := outcome.headers.get("Retry-After", "")).isdecimal():
            pause += int(asked)
    return min(pause, LONGEST_PAUSE_SECONDS)


def _reply(base: httpx.URL, outcome: httpx.Response | httpx.RequestError) -> Reply | Error:
    server = base.copy_with(userinfo=b"")
    if isinstance(outcome, httpx.RequestError):
        return UnavailableError(
            f"no answer from {server} ({str(outcome) or type(outcome).__name__}); is a server running there?"
        )
    status = outcome.status_code
    if refusal := _refusal_in(outcome):
        request_id = outcome.headers.get(REQUEST_ID_HEADER)
        return error_class(status)(
            refusal["message"], refusal["code"], status, refusal.get("details"), request_id
        )
    if outcome.is_success and REQUEST_ID_HEADER in outcome.headers:
        return Reply(_json_in(outcome), outcome.headers)
    foreign = UnavailableError if status >= 500 or status == 429 else Error
    return foreign(f"{server} answered with status {status}, but not as scopefuse does", status=status)


def _refusal_in(response: httpx.Response) -> dict[str, Any] | None:
    match _json_in(response) if response.is_error else None:
        case {"error": {"code": str(), "message": str()} as refusal}:
            return dict(refusal)
    return None


def _json_in(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return None
