"""Working through a running server."""

import asyncio
from typing import Any
from urllib.parse import quote

import httpx

from schemas.errors import ScopefuseError, SetupError, invalid
from schemas.families import Family
from schemas.search import SearchRequest
from scopefuse.backends.base import Found

DEGRADED_HEADER = "X-Scopefuse-Degraded"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
REQUESTS_IN_FLIGHT = 32
CONNECT_SECONDS = 10
SEARCH_SECONDS = 60
BATCH_SECONDS = 600  # a full batch of long texts takes minutes to embed


class RemoteBackend:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = _server_url(url)
        headers = {"Content-Type": "application/json"}
        if token is not None:
            if not (token.strip() and token.isascii() and token.isprintable()):
                raise invalid(["--token"], "must be printable ASCII")
            headers["Authorization"] = f"Bearer {token.strip()}"
        # A proxy named in the environment could not reach this machine's loopback.
        use_proxy = self._url.host not in LOOPBACK_HOSTS
        self._client = httpx.AsyncClient(base_url=self._url, headers=headers, trust_env=use_proxy)
        self._slots = asyncio.Semaphore(REQUESTS_IN_FLIGHT)

    async def batch(self, scope_id: str, body: bytes) -> None:
        await self._post(scope_id, "batch", body, "artifacts", BATCH_SECONDS)

    async def search(self, scope_id: str, family: Family, request: SearchRequest) -> Found:
        body = request.model_dump_json(exclude_unset=True).encode()
        reply = await self._post(scope_id, f"artifacts/{family.name}/search", body, "results", SEARCH_SECONDS)
        return Found(reply.json(), reply.headers.get_list(DEGRADED_HEADER, split_commas=True))

    async def may_have_vectors(self, scope_id: str) -> bool:
        """Only a search can tell."""
        return True

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _post(
        self, scope_id: str, route: str, body: bytes, answer_key: str, seconds: int
    ) -> httpx.Response:
        path = f"/v1/scopes/{quote(scope_id, safe='')}/{route}"
        server = self._url.copy_with(userinfo=b"")
        try:
            async with self._slots:
                timeout = httpx.Timeout(seconds, connect=CONNECT_SECONDS)
                reply = await self._client.post(path, content=body, timeout=timeout)
        except httpx.HTTPError as error:
            reason = str(error) or type(error).__name__
            raise SetupError(
                f"no answer from {server} ({reason}); is `scopefuse serve` running there?"
            ) from None
        match _json_or_none(reply):
            case {"error": {"code": str(code), "message": str(message)} as refusal} if reply.is_error:
                raise ScopefuseError(code, message, refusal.get("details"), reply.status_code)
            case dict(answer) if reply.is_success and answer_key in answer:
                return reply
        raise SetupError(f"{server} answered with status {reply.status_code}, but not as scopefuse does")


def _server_url(text: str) -> httpx.URL:
    refusal = invalid(["--url"], "must look like http://127.0.0.1:8000")
    try:
        url = httpx.URL(text)
    except (httpx.InvalidURL, UnicodeError):
        raise refusal from None
    if url.scheme not in ("http", "https") or not url.host or url.query or not 0 <= (url.port or 0) < 2**16:
        raise refusal
    return url


def _json_or_none(reply: httpx.Response) -> Any:
    try:
        return reply.json()
    except ValueError:
        return None
