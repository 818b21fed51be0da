"""Access keys. The keyring blocks, so FastAPI runs the routes that write in its threads."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response

from schemas.api.keys import CreateKey, KeyDescription, NewKey
from schemas.api.pages import Page, PageInUrl
from schemas.fields import MAX_DOCUMENT_BYTES
from schemas.json import Json
from serve_app.http.paging import page_response
from serve_app.routes.dependencies import Route, TheCaller, TheEngine, needs

router = APIRouter(route_class=Route, tags=["keys"])


@router.post("/v1/keys", status_code=201, openapi_extra=needs("admin", MAX_DOCUMENT_BYTES))
def create_key(request: CreateKey, engine: TheEngine, response: Response) -> NewKey:
    """Create a key. Its scopes need not exist yet."""
    response.headers["Cache-Control"] = "no-store"
    return engine.keyring.create(request)


@router.get("/v1/keys", response_model=Page[KeyDescription], openapi_extra=needs("admin"))
async def list_keys(request: Annotated[PageInUrl, Query()], engine: TheEngine, caller: TheCaller) -> Response:
    """Every key, expired and revoked ones too, oldest first."""

    def entries(after: str) -> Iterator[tuple[str, Json]]:
        return ((key.sort_key, key.description().model_dump()) for key in engine.keyring.listed(after))

    return await page_response(request, caller, None, ["keys"], entries)


@router.delete("/v1/keys/{key_id}", status_code=204, response_class=Response, openapi_extra=needs("admin"))
def revoke_key(key_id: str, engine: TheEngine) -> None:
    """Revoke a key for good, by the `id` that creating or listing it gave. Safe to repeat."""
    engine.keyring.revoke(key_id)
