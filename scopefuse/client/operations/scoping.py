"""Listing, configuring and erasing scopes."""

from typing import Any, Unpack

from scopefuse.client.encoding import given, refuse_unknown, with_ttl_in_seconds
from scopefuse.client.errors import NotFoundError
from scopefuse.client.exchange import Call, Operation, path_of
from scopefuse.client.memories import ScopeSettings

PAGE = 100


def scopes(prefix: str | None = None) -> Operation[list[str]]:
    """The ids of the scopes that the key opens, in order; with `prefix`, those that start with it."""
    return [scope["scope_id"] for scope in (yield from every_item(path_of("scopes"), prefix=prefix))]


def scopes_after(
    after: str, prefix: str, holding: str = "", limit: int = PAGE
) -> Operation[tuple[list[str], bool]]:
    """The next ids that start with `prefix` and have `holding` in them, and whether more follow."""
    params: dict[str, str | int] = {"after": after, "prefix": prefix, "limit": limit}
    params |= {"query": holding, "query_field": "scope_id"} if holding else {}
    page = (yield Call("GET", path_of("scopes"), params=params)).body
    return [scope["scope_id"] for scope in page["items"]], page["next_cursor"] is not None


def every_item(path: str, **filters: str | None) -> Operation[list[dict[str, Any]]]:
    items, cursor = [], None
    while True:
        page = (yield Call("GET", path, params=given(limit=PAGE, cursor=cursor, **filters))).body
        items += page["items"]
        if (cursor := page["next_cursor"]) is None:
            return items


def scope_settings(scope: str) -> Operation[ScopeSettings]:
    """The scope's ranking `profile`, and the `ttl` of its new memories in seconds. None where it has none."""
    answer = (yield Call("GET", _settings_path(scope))).body
    return {"profile": answer["profile"], "ttl": answer.get("ttl")}


def configure_scope(scope: str, **settings: Unpack[ScopeSettings]) -> Operation[None]:
    """Set the scope's ranking `profile`, or the `ttl` of its new memories. None clears one."""
    refuse_unknown(settings, ScopeSettings)
    yield Call("PUT", _settings_path(scope), with_ttl_in_seconds(settings))


def erase_scope(scope: str) -> Operation[None]:
    """Erase a scope for good, with all that it holds."""
    try:
        yield Call("DELETE", path_of("scopes", ("scope", scope)))
    except NotFoundError as error:
        if not (error.is_of_a_repeat and error.code == "scope_not_found"):
            raise


def _settings_path(scope: str) -> str:
    return path_of("scopes", ("scope", scope), "settings")
