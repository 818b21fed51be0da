"""Hybrid if possible, over HTTP, where the unified search route has no mode `auto`."""

from collections.abc import Callable
from typing import Any

from scopefuse.client.errors import Error, InvalidRequestError
from scopefuse.client.exchange import Call, Operation, Reply


def search_with_fallback(
    path: str, body: dict[str, Any], on_fallback: Callable[[Error], None] = lambda _: None
) -> Operation[Reply]:
    """Sends a body that names no mode as hybrid, and again as text if the server refuses that mode."""
    try:
        return (yield Call("POST", path, {"mode": "hybrid"} | body))
    except InvalidRequestError as refusal:
        if "mode" in body or refusal.parameter != "mode":
            raise
        on_fallback(refusal)
    return (yield Call("POST", path, body | {"mode": "text"}))
