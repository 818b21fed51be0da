"""What commands ask of a store, whether they open it themselves or go through a server."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pydantic import TypeAdapter

from schemas.api.search import SearchRequest
from schemas.families import Family
from schemas.fields import ScopeId, refusing_invalid
from scopefuse.cli.output import print_stderr


class Found(NamedTuple):
    response: dict[str, Any]
    """As `schemas.api.search.SearchResponse` describes it."""
    degraded: Sequence[str]


class Backend(Protocol):
    async def search(self, scope_id: str, family: Family, request: SearchRequest) -> Found:
        """A request without a mode is hybrid if possible, and else text."""

    async def aclose(self) -> None: ...


def tell_text_fallback(reason: object) -> None:
    print_stderr(f"note: searching by text alone ({reason})")


def check_scope_id(scope_id: str) -> None:
    with refusing_invalid(lambda _: ["scope"]):
        TypeAdapter(ScopeId).validate_python(scope_id)
