"""What commands ask of a store, whether they open it themselves or go through a server."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from pydantic import TypeAdapter, ValidationError

from schemas.api.search import SearchRequest
from schemas.errors import invalid_from
from schemas.families import Family
from schemas.fields import ScopeId


class Found(NamedTuple):
    response: dict[str, Any]
    """As `schemas.api.search.SearchResponse` describes it."""
    went_without: Sequence[str]


class Backend(Protocol):
    async def search(self, scope_id: str, family: Family, request: SearchRequest) -> Found: ...

    async def may_have_vectors(self, scope_id: str) -> bool: ...

    async def aclose(self) -> None: ...


def check_scope_id(scope_id: str) -> None:
    try:
        TypeAdapter(ScopeId).validate_python(scope_id)
    except ValidationError as error:
        raise invalid_from({**problem, "loc": ["scope"]} for problem in error.errors()) from None
