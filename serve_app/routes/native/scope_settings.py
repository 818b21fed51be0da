"""A scope's settings, and warming its caches."""

import functools

from fastapi import APIRouter, Response

from cluster.writes import scopes
from schemas.api.scopes import ScopeSettings
from schemas.errors import invalid
from schemas.settings.profiles import no_such_profile
from schemas.storage.records import ScopeRecord
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import SCOPE, TAKES_LONG, Route, TheEngine, needs

router = APIRouter(route_class=Route, tags=["scopes"])


@router.get(SCOPE + "/settings", response_model=ScopeSettings, openapi_extra=needs("read"))
async def get_scope_settings(scope_id: str, engine: TheEngine) -> Response:
    _, record = (await engine.catalogs.existing(scope_id)).pin()
    return _settings_response(record)


@router.put(SCOPE + "/settings", response_model=ScopeSettings, openapi_extra=needs("admin"))
async def replace_scope_settings(scope_id: str, request: ScopeSettings, engine: TheEngine) -> Response:
    """They hold from the next request on, in every replica."""
    if request.profile is not None and request.profile not in engine.settings.profiles:
        raise invalid(["profile"], no_such_profile(request.profile, engine.settings.profiles))
    edit = functools.partial(scopes.change_settings, request)
    return _settings_response(await engine.writer.write(scope_id, edit))


def _settings_response(record: ScopeRecord) -> Response:
    return json_response({"profile": record.profile} | ({"ttl": record.ttl} if record.ttl else {}))


@router.post(SCOPE + "/warm", status_code=204, openapi_extra=needs("read") | TAKES_LONG)
async def warm_scope(scope_id: str, engine: TheEngine) -> Response:
    """Load the scope ahead of its first search. It answers when that is done."""
    await engine.searcher.warm(scope_id)
    return Response(status_code=204)
