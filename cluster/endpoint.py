"""Calling a model over HTTP, with retries inside a deadline.

Its errors reach the server's clients, so they repeat neither the address nor the endpoint's own words.
"""

import asyncio
import os
import random
import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import orjson

from schemas.errors import ScopefuseError, SetupError
from schemas.model_settings import ModelSettings

ATTEMPTS = 4
FIRST_BACKOFF_SECONDS = 0.05
MAX_PAUSE_SECONDS = 300  # so that one wrong date cannot switch a model off for good
REFUSED_INPUT = (400, 413, 422)
WORTH_RETRYING = (408, 429)  # and every 5xx
HINTS = {
    401: "check the key that api_key_env names",
    403: "check the key that api_key_env names",
    404: "check its url and model",
}


class RefusedInput(ScopefuseError):
    """The endpoint is up, but will not take what it was sent."""


class Endpoint:
    def __init__(self, label: str, settings: ModelSettings, path: str) -> None:
        """`label` names the model in messages. The settings' url may end in `path` or stop short of it."""
        self._label = label
        self._url = str(settings.url).rstrip("/").removesuffix(path) + path
        self._key = _read_key(label, settings.api_key_env) if settings.api_key_env else None
        self._tls = httpx.create_ssl_context()  # now, since reading the certificates would stall the loop
        self._connections: tuple[asyncio.AbstractEventLoop, httpx.AsyncClient] | None = None
        self._paused_until = 0.0

    async def post(self, body: dict[str, Any], deadline: float) -> Any:
        """The answer's JSON. `deadline` is on the clock of `time.monotonic`."""
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                response = await self._post_with_retries(orjson.dumps(body), deadline)
        except TimeoutError:
            raise ScopefuseError("inference_timeout", f"{self._label} did not answer in time") from None
        status = response.status_code
        if status in REFUSED_INPUT:
            # Its reason goes nowhere, since it may quote the text or the key.
            message = f"{self._label} refused its input with HTTP {status}"
            raise RefusedInput("internal_error", message)
        if not response.is_success:
            raise self._unavailable(f"answered HTTP {status}; {HINTS.get(status, 'check its url')}")
        try:
            return orjson.loads(response.content)
        except orjson.JSONDecodeError:
            raise self.malformed("an answer that is not valid JSON") from None

    def malformed(self, what: str) -> ScopefuseError:
        return ScopefuseError("internal_error", f"{self._label} gave {what}")

    async def _post_with_retries(self, content: bytes, deadline: float) -> httpx.Response:
        problem, backoff = "asked for a pause with Retry-After", 0.0
        for attempt in range(ATTEMPTS):
            wait = max(backoff, self._paused_until - time.monotonic())
            if wait and time.monotonic() + wait >= deadline:
                break
            await asyncio.sleep(wait)
            backoff = FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(1, 1.5)
            try:
                response = await self._client().post(self._url, content=content)
            except httpx.RequestError as error:
                problem = f"cannot be reached ({type(error).__name__})"
                continue
            if not (response.is_server_error or response.status_code in WORTH_RETRYING):
                return response
            problem = f"answered HTTP {response.status_code}"
            # The pause holds for every caller, or each new search would break it.
            pause = min(_seconds_to_wait(response.headers.get("Retry-After", "")), MAX_PAUSE_SECONDS)
            self._paused_until = max(self._paused_until, time.monotonic() + pause)
        raise self._unavailable(problem)

    def _client(self) -> httpx.AsyncClient:
        """Open connections belong to one event loop, and a model can outlive a loop."""
        loop, connections = asyncio.get_running_loop(), self._connections
        if connections is None or connections[0] is not loop:
            headers = {"Content-Type": "application/json"}
            if self._key:
                headers["Authorization"] = f"Bearer {self._key}"
            client = httpx.AsyncClient(headers=headers, verify=self._tls, timeout=None)
            self._connections = connections = loop, client
        return connections[1]

    def _unavailable(self, problem: str) -> ScopefuseError:
        return ScopefuseError("inference_unavailable", f"{self._label} {problem}")


def _read_key(label: str, variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise SetupError(f"{label} needs its key in {variable}, which is not set where the model is loaded")
    if not re.fullmatch(r"[!-~]+", key):
        raise SetupError(f"the key in {variable} holds a space or a character that HTTP cannot carry")
    return key


def _seconds_to_wait(retry_after: str) -> float:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return 0
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
