"""Reading a PowerContext server through its API, for `migrate`."""

from collections import Counter
from collections.abc import Collection
from typing import get_args

from jobs.migrate import Original
from schemas.api.scopes import ScopeDescription
from schemas.errors import ScopefuseError
from schemas.families import ATOMIC, SKILL, EmptyFamilyName
from schemas.fields import current_time, tag_key
from schemas.json import Json
from schemas.storage.records import ACTIVE, FORGOTTEN, RETIRED, Artifact
from scopefuse.cli.backends.remote import RemoteBackend
from scopefuse.client.exchange import path_of
from scopefuse.client.operations.scoping import every_item

LIBRARY_LIMIT = 200  # it has no pages


class PowerContext:
    def __init__(self, server: RemoteBackend) -> None:
        self._server = server
        self._governance: dict[str, Json] = {}
        """By id, of the current scope's skills that the library lists."""
        self._library_is_whole = True

    async def scopes(self) -> dict[str, ScopeDescription]:
        return {
            scope["scope_id"]: ScopeDescription.model_validate(
                {name: scope[name] for name in ScopeDescription.model_fields}
            )
            for scope in await self._server.run(every_item(path_of("scopes")))
        }

    async def heads(self, scope_id: str, family: str, known_ids: Collection[str] = ()) -> list[Original]:
        try:
            items = await self._server.run(every_item(_path(scope_id, family)))
        except ScopefuseError as error:
            if error.code != "artifact_family_not_found":  # a server can turn a family off
                raise
            items = []
        # It lists nothing that has been retired or merged, but reads it to whoever knows its id.
        for artifact_id in set(known_ids).difference(item["artifact_id"] for item in items):
            try:
                items.append(await self._get(_path(scope_id, family, artifact_id)))
            except ScopefuseError as error:
                if error.status != 404:
                    raise
        if family == SKILL.name and items:
            self._governance = await self._library(scope_id)
            self._library_is_whole = len(self._governance) < LIBRARY_LIMIT
        return [Original(item["artifact_id"], item["revision"]) for item in items]

    async def left_out(self, scope_id: str) -> Counter[str]:
        return Counter(
            {family: len(await self.heads(scope_id, family)) for family in get_args(EmptyFamilyName)}
        )

    async def revisions(self, scope_id: str, family: str, head: Original, first: int) -> list[Artifact]:
        path = _path(scope_id, family, head.artifact_id)
        revisions = [
            await self._get(f"{path}/revisions/{number}") for number in range(first, head.revision + 1)
        ]
        facts: Json = {"tags": sorted((await self._get(f"{path}/tags"))["tags"], key=tag_key)}
        if family == ATOMIC.name:
            state = await self._get(f"{path}/state")
            # A merged or retired memory is out of search too.
            facts |= {
                "state": ACTIVE if state["state"] == ACTIVE else FORGOTTEN,
                "state_version": state["state_version"],
            }
        elif family == SKILL.name:
            facts |= await self._skill_state(scope_id, head.artifact_id, revisions[-1]["content"]["name"])
        return [_artifact(revision, facts) for revision in revisions]

    async def _skill_state(self, scope_id: str, artifact_id: str, name: str) -> Json:
        """No route reads a retired skill's state: it is the one that the library does not list."""
        listed = self._governance
        if artifact_id not in listed and not self._library_is_whole:
            listed = await self._library(scope_id, query=name)
            if artifact_id not in listed and len(listed) == LIBRARY_LIMIT:
                raise ScopefuseError(
                    "internal_error", f"its state is hidden behind {LIBRARY_LIMIT} skills like {name!r}"
                )
        if (governance := listed.get(artifact_id)) is None:
            return {"state": RETIRED, "state_version": 1}
        return {
            "state": governance["lifecycle_state"],
            "state_version": governance["governance_generation"],
            "replacement_artifact_id": governance["replacement_artifact_id"],
        }

    async def _library(self, scope_id: str, **query: str) -> dict[str, Json]:
        body = {"scope_id": scope_id, "include_deprecated": True, "limit": LIBRARY_LIMIT, **query}
        library = await self._server.call("POST", path_of("skill", "library"), body)
        return {skill["artifact"]["artifact_id"]: skill["governance"] for skill in library["skills"]}

    async def _get(self, path: str) -> Json:
        return dict(await self._server.call("GET", path, None))


def _path(scope_id: str, family: str, *artifact_id: str) -> str:
    return path_of("scopes", ("scope", scope_id), "artifacts", family, *(("id", id_) for id_ in artifact_id))


def _artifact(revision: Json, facts: Json) -> Artifact:
    subject = revision["family"], revision["artifact_id"]
    # Early versions of that server kept no time.
    created_at = revision.get("created_at") or current_time()
    return Artifact(
        **{name: revision[name] for name in ("family", "artifact_id", "revision", "content")},
        created_at=created_at,
        source_id=next((source["source_id"] for source in revision["sources"]), "migrated"),
        parents=[
            ref["revision"] for ref in revision["artifacts"] if (ref["family"], ref["artifact_id"]) == subject
        ],
        created_by=(revision.get("created_by") or {}).get("id"),
        restored_from_revision=revision.get("restored_from_revision"),
        reason=revision.get("reason"),
        context={"time": created_at},
        **facts,
    )
