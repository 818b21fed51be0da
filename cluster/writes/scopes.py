"""The edits of a scope's own record."""

import dataclasses
import hashlib

import orjson

from cluster.writes.draft import Draft
from schemas.api.scopes import CreateScope, ScopeSettings
from schemas.errors import ScopefuseError
from schemas.storage.records import ScopeRecord


def scope_id_for(request: CreateScope, caller: str | None) -> str:
    """Derived, so that all repeats of a creation meet in one shard, where only one of them can win."""
    return "scp_" + hashlib.sha256(orjson.dumps([caller, request.idempotency_key])).hexdigest()[:32]


def create_scope(request: CreateScope, draft: Draft) -> ScopeRecord:
    if draft.record is None:
        draft.create_scope(request)
    elif draft.record.description != request.model_dump(exclude={"idempotency_key"}):
        message = "this idempotency_key created a scope with other values"
        raise ScopefuseError("scope_idempotency_conflict", message)
    return draft.require_scope()


def change_settings(settings: ScopeSettings, draft: Draft) -> ScopeRecord:
    if settings.ttl is not None:  # it holds for new memories, so it must be able to precede the first
        draft.create_scope_if_new()
    changed = dataclasses.replace(record := draft.require_scope(), **settings.model_dump(exclude_unset=True))
    if changed != record:
        draft.record = changed
    return changed
