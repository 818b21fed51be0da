"""Calling a model over HTTP: retries inside a deadline, and whether the input, a setting or the server is at fault.

Its errors reach the server's clients, so they repeat neither the address nor the endpoint's own words.
"""

import asyncio
import math
import os
import random
import re
import time
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import orjson

from cluster.models.failures import IN_A_JOB, MAX_PAUSE_SECONDS, Pause, bad_text, busy
from schemas.errors import ScopefuseError, SetupError
from schemas.settings.models import ModelSettings

ATTEMPTS = 4
FIRST_BACKOFF_SECONDS = 0.05
PROBE_TEXT = "ready"
SHORTEST_CUT = 128  # characters; a text this short was refused for something other than its length
REFUSED = (400, 413, 422)
CRASHED = (424, 500)  # some servers say this of one text that they cannot compute
BUSY = (429, 503)
# llama.cpp says so with 500, and OpenAI with 429 of a request that is larger than a minute's allowance.
TOO_LARGE = re.compile(rb"input .{0,30}is too large to process|Request too large")
HINTS = {
    401: "check the key that api_key_env names",
    402: "check the account's credit",
    403: "check the key that api_key_env names",
    404: "check its url and model",
    501: "check its url, and that the server was started for this kind of model",
}
# What a refusal of the probe mentions, and the setting that it then points to.
SETTINGS_BY_WORDS = {
    rb"dimension|matryoshka": "check its dimensions",
    rb"api.?key": HINTS[401],  # Gemini answers 400 to a wrong key
    rb"model": "check its model",
}


class Endpoint:
    """Has its own connections, and its own pause when asked for one."""

    def __init__(
        self, label: str, settings: ModelSettings, path: str, timeout: float, probe: dict[str, Any]
    ) -> None:
        """`label` names the model in messages. `probe` is a request that a healthy, well-set endpoint takes."""
        self._label = label
        self._url = str(settings.url).rstrip("/").removesuffix(path) + path
        self._key = _read_key(label, settings.api_key_env) if settings.api_key_env else None
        self._timeout = timeout
        self._probe = probe
        self._tls = httpx.create_ssl_context()  # now, since reading the certificates would stall the loop
        self._connections: tuple[asyncio.AbstractEventLoop, httpx.AsyncClient] | None = None
        self._paused_until = 0.0
        self._job_pause = Pause()

    def deadline(self) -> float:
        """For a call that starts now, with all its requests. In a job only each request has one."""
        return math.inf if IN_A_JOB.get() else time.monotonic() + self._timeout

    async def post(self, body: dict[str, Any], deadline: float) -> Any:
        """The answer's JSON. Raises a `bad_text` only if the endpoint takes other input."""
        for _ in range(ATTEMPTS):
            response = await self._send(body, deadline, final=CRASHED)
            if response.status_code not in CRASHED or _is_too_large(response):
                break
            # Taking turns with the probe keeps a server that fails now and then from getting a text cut.
            if not (await self._send(self._probe, deadline, final=CRASHED)).is_success:
                return self._json_of(await self._send(body, deadline))
        if response.status_code in REFUSED and not _is_too_large(response):
            await self.probe(deadline)
        if response.status_code in REFUSED + CRASHED or _is_too_large(response):
            # Its reason goes nowhere, since it may quote the text or the key.
            raise bad_text(f"{self._label} refused a text with HTTP {response.status_code}")
        return self._json_of(response)

    async def probe(self, deadline: float) -> Any:
        """The answer's JSON. A refusal of it is the fault of a setting."""
        return self._json_of(await self._send(self._probe, deadline))

    def malformed(self, what: str) -> ScopefuseError:
        return ScopefuseError("internal_error", f"{self._label} gave {what}")

    def _json_of(self, response: httpx.Response) -> Any:
        if not response.is_success:
            raise self._unavailable(f"answered HTTP {response.status_code}; {self._hint(response)}")
        try:
            return orjson.loads(response.content)
        except orjson.JSONDecodeError:
            raise self.malformed("an answer that is not valid JSON") from None

    def _hint(self, response: httpx.Response) -> str:
        if _is_out_of_credit(response):
            return HINTS[402]
        if response.status_code not in REFUSED:
            return HINTS.get(response.status_code, "check its url")
        for words, hint in SETTINGS_BY_WORDS.items():
            if re.search(words, response.content, re.IGNORECASE):
                return hint
        return f"check its url, model{', dimensions' if 'dimensions' in self._probe else ''} and api_key_env"

    async def _send(
        self, body: dict[str, Any], deadline: float, final: tuple[int, ...] = ()
    ) -> httpx.Response:
        """An answer that is not worth retrying, or whose status is `final`."""
        content, attempt, backoff = orjson.dumps(body), 0, 0.0
        failure = busy(f"{self._label} asked for a pause", self._paused_until - time.monotonic())
        while attempt < ATTEMPTS:
            wait = max(backoff, self._paused_until - time.monotonic())
            if wait and time.monotonic() + wait >= deadline:
                break
            await asyncio.sleep(wait)
            backoff = FIRST_BACKOFF_SECONDS * 2**attempt * random.uniform(1, 1.5)
            attempt += 1
            try:
                async with asyncio.timeout(min(self._timeout, deadline - time.monotonic())):
                    response = await self._client().post(self._url, content=content)
            except TimeoutError:
                raise ScopefuseError("inference_timeout", f"{self._label} did not answer in time") from None
            except httpx.RequestError as error:
                failure = self._unavailable(f"cannot be reached ({type(error).__name__})")
                continue
            if response.is_success:
                self._job_pause.end()
            if response.status_code in final or not _may_pass(response):
                return response
            problem = f"answered HTTP {response.status_code}"
            pause = min(_seconds_to_wait(response.headers.get("Retry-After", "")), MAX_PAUSE_SECONDS)
            is_busy = response.status_code in BUSY or pause > 0
            failure = busy(f"{self._label} {problem}", pause) if is_busy else self._unavailable(problem)
            if is_busy and IN_A_JOB.get():
                pause, attempt = self._job_pause.after(failure, pause), 0
            # The pause holds for every caller, or each new one would break it.
            self._paused_until = max(self._paused_until, time.monotonic() + pause)
        raise failure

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


def _is_too_large(response: httpx.Response) -> bool:
    return response.status_code in (429, 500) and bool(TOO_LARGE.search(response.content))


def _is_out_of_credit(response: httpx.Response) -> bool:
    return response.status_code == 429 and b"insufficient_quota" in response.content


def _may_pass(response: httpx.Response) -> bool:
    if response.status_code in HINTS or _is_too_large(response) or _is_out_of_credit(response):
        return False
    return response.is_server_error or response.status_code in (408, 424, 429)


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
