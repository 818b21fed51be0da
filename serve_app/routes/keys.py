"""Access keys. The keyring blocks, so FastAPI runs these in its threads."""

from fastapi import APIRouter, Response

from schemas.keys import CreateKey, KeyList, NewKey
from serve_app.routing import Route, TheKeyring, needs

router = APIRouter(route_class=Route, tags=["keys"])


@router.post("/v1/keys", status_code=201, openapi_extra=needs("admin"))
def create_key(request: CreateKey, keyring: TheKeyring, response: Response) -> NewKey:
    """Create a key. Its scopes need not exist yet."""
    response.headers["Cache-Control"] = "no-store"
    return keyring.create(request)


@router.get("/v1/keys", openapi_extra=needs("admin"))
def list_keys(keyring: TheKeyring) -> KeyList:
    """Every key, expired and revoked ones too, oldest first."""
    return keyring.listed()


@router.delete("/v1/keys/{key_id}", status_code=204, response_class=Response, openapi_extra=needs("admin"))
def revoke_key(key_id: str, keyring: TheKeyring) -> None:
    """Revoke a key for good. Safe to repeat."""
    keyring.revoke(key_id)
