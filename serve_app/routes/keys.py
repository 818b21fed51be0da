"""Access keys. The keyring blocks, so FastAPI runs the routes that write in its threads."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response

from schemas.api.keys import CreateKey, KeyDescription, NewKey
from schemas.api.pages import Page, PageInUrl
from schemas.fields import MAX_DOCUMENT_BYTES
from serve_app.http.paging import page_response
from serve_app.routes.dependencies import Route, TheCaller, TheKeyring, needs
from serve_app.routes.views import View

router = APIRouter(route_class=Route, tags=["keys"])


@router.post("/v1/keys", status_code=201, openapi_extra=needs("admin", MAX_DOCUMENT_BYTES))
def create_key(request: CreateKey, keyring: TheKeyring, response: Response) -> NewKey:
    """Create a key. Its scopes need not exist yet."""
    response.headers["Cache-Control"] = "no-store"
    return keyring.create(request)


@router.get("/v1/keys", response_model=Page[KeyDescription], openapi_extra=needs("admin"))
async def list_keys(
    request: Annotated[PageInUrl, Query()], keyring: TheKeyring, caller: TheCaller
) -> Response:
    """Every key, expired and revoked ones too, oldest first."""

    def entries(after: str) -> Iterator[tuple[str, View]]:
        return ((key.place, key.description().model_dump()) for key in keyring.listed(after))

    return await page_response(request, caller, None, ["keys"], entries)


@router.delete("/v1/keys/{key_id}", status_code=204, response_class=Response, openapi_extra=needs("admin"))
def revoke_key(key_id: str, keyring: TheKeyring) -> None:
    """Revoke a key for good. Safe to repeat."""
    keyring.revoke(key_id)
