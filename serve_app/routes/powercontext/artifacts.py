"""Writing and reading artifacts of any family."""

import functools
from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Path, Query, Response

from cluster.catalog import listing
from cluster.catalog.history import revisions_up_to
from cluster.concurrency.threads import COMPUTING
from cluster.engine import Engine
from cluster.writes import artifacts
from cluster.writes.draft import new_id
from schemas.api.artifacts import (
    ArtifactListing,
    Created,
    Details,
    FamilyContent,
    Item,
    ReadFamily,
    Replacement,
    Revision,
    WrittenFamily,
)
from schemas.api.pages import Page, PageInUrl
from schemas.api.search import Filters
from schemas.errors import invalid
from schemas.families import ATOMIC, FAMILIES, TOPIC
from schemas.fields import MAX_DOCUMENT_BYTES, refusing_invalid
from schemas.json import Json
from schemas.storage.records import Artifact
from serve_app.http.etags import CONDITIONAL_READ, IfMatch, IfNoneMatch, expected_etags, unless_known
from serve_app.http.openapi import ETAG, LOCATION, refuses, sends
from serve_app.http.paging import page_response
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import ARTIFACT, SCOPE, Route, TheCaller, TheEngine, needs
from serve_app.routes.powercontext.views import created_view, item_view, revision_view

router = APIRouter(route_class=Route, tags=["artifacts"])


@router.post(
    SCOPE + "/artifacts",
    status_code=201,
    response_model=Created,
    responses=sends(ETAG | LOCATION, 201),
    openapi_extra=needs("write", MAX_DOCUMENT_BYTES),
)
async def create_artifact(
    scope_id: str, request: FamilyContent, engine: TheEngine, caller: TheCaller
) -> Response:
    """Write one artifact under an id that the server picks."""
    edit = functools.partial(artifacts.create, request.family, new_id("art"), request.content.stored())
    created = await engine.writer.write(scope_id, edit, caller.key_id)
    location = ARTIFACT.format(
        scope_id=quote(scope_id, safe=""), family=created.family, artifact_id=created.artifact_id
    )
    return json_response(created_view(scope_id, created), 201, {"ETag": created.etag, "Location": location})


@router.get(SCOPE + "/artifacts/{family}", response_model=Page[Item], openapi_extra=needs("read"))
async def list_artifacts(
    scope_id: str,
    family: ReadFamily,
    request: Annotated[ArtifactListing, Query()],
    engine: TheEngine,
    caller: TheCaller,
) -> Response:
    """A family's heads in any state: topics newest first, others by id."""
    wanted = Filters.of(tags=request.tag, tag_match=request.tag_match)
    catalog = await engine.catalogs.existing(scope_id)
    walk = listing.newest_first if family == TOPIC.name else listing.by_id

    def entries(after: str) -> Iterator[tuple[str, Json]]:
        for sort_key, head in walk(catalog, family, after):
            if wanted.passes(None, head.tags):
                yield sort_key, item_view(scope_id, head)

    return await page_response(request, caller, scope_id, [catalog.incarnation, family], entries)


@router.get(ARTIFACT, response_model=Revision, responses=CONDITIONAL_READ, openapi_extra=needs("read"))
async def get_artifact(
    scope_id: str,
    family: ReadFamily,
    artifact_id: str,
    engine: TheEngine,
    if_none_match: IfNoneMatch = "",
    include_details: bool = False,
) -> Response:
    """The newest revision, with its ETag."""
    head = await engine.catalogs.head(scope_id, family, artifact_id)
    view = await COMPUTING.run(scope_id, revision_view, scope_id, head)
    if include_details:  # never 304, since tags and state change without a new ETag
        details = {name: getattr(head, name) for name in Details.model_fields}
        return json_response(view | {"details": details}, headers={"ETag": head.etag})
    return unless_known(view, head.etag, if_none_match)


@router.put(
    ARTIFACT,
    response_model=Revision,
    responses=sends(ETAG) | refuses("revision_conflict", status=412),
    openapi_extra=needs("write", MAX_DOCUMENT_BYTES),
)
async def replace_artifact(
    scope_id: str,
    family: WrittenFamily,
    artifact_id: str,
    request: Replacement,
    engine: TheEngine,
    caller: TheCaller,
    if_match: IfMatch = None,
) -> Response:
    """Add a revision, unless another has been added since the ETag was read."""
    with refusing_invalid(lambda path: ["content", *path]):
        content = FAMILIES[family].content.model_validate(request.content).stored()
    etags = expected_etags(if_match)
    facts = request.model_dump(exclude={"content"}, exclude_none=True)
    if facts:
        number = _revision_returned_to(family, request)
        head = await engine.catalogs.head(scope_id, family, artifact_id)
        artifacts.require_replaceable(head, etags)
        await _check_return(engine, scope_id, head, number, content)
        etags = [head.etag]  # the lineage holds for this head alone
        if FAMILIES[family].lineage_names_predecessor:
            facts["parents"] = [head.revision, number]
    edit = functools.partial(artifacts.replace, family, artifact_id, etags, content, **facts)
    head = await engine.writer.write(scope_id, edit, caller.key_id)
    view = await COMPUTING.run(scope_id, revision_view, scope_id, head)
    return json_response(view, headers={"ETag": head.etag})


def _revision_returned_to(family: str, request: Replacement) -> int:
    if family == ATOMIC.name:
        given = "restored_from_revision" if request.restored_from_revision else "reason"
        raise invalid([given], "is not for atomic memories; use /v1/atomic-memory/restorations")
    if request.restored_from_revision is None:
        raise invalid(["restored_from_revision"], "must be given with reason")
    if request.reason is None:
        raise invalid(["reason"], "must be given with restored_from_revision")
    return request.restored_from_revision


async def _check_return(
    engine: Engine, scope_id: str, head: Artifact, number: int, content: dict[str, Any]
) -> None:
    if number >= head.revision:
        raise invalid(["restored_from_revision"], f"must be earlier than the head, revision {head.revision}")
    original = await engine.catalogs.revision(scope_id, head.family, head.artifact_id, number)
    if original.content != content:
        raise invalid(["content"], f"is not that of revision {number}, which restored_from_revision names")


@router.get(ARTIFACT + "/revisions", response_model=Page[Item], openapi_extra=needs("read"))
async def list_artifact_revisions(
    scope_id: str,
    family: ReadFamily,
    artifact_id: str,
    request: Annotated[PageInUrl, Query()],
    engine: TheEngine,
    caller: TheCaller,
) -> Response:
    """Newest first."""
    catalog = await engine.catalogs.existing(scope_id)
    head = await catalog.require_head(family, artifact_id)

    def entries(after: str) -> Iterator[tuple[str, Json]]:
        newest = int(after) - 1 if after.isdecimal() else head.revision
        found = revisions_up_to(engine.store, scope_id, family, artifact_id, newest, request.limit + 1)
        for number, revision in found:
            yield str(number), item_view(scope_id, revision.artifact())

    return await page_response(request, caller, scope_id, [catalog.incarnation, family, artifact_id], entries)


@router.get(ARTIFACT + "/revisions/{revision}", response_model=Revision, openapi_extra=needs("read"))
async def get_artifact_revision(
    scope_id: str,
    family: ReadFamily,
    artifact_id: str,
    revision: Annotated[int, Path(ge=1)],
    engine: TheEngine,
) -> Response:
    """Any revision, which never changes."""
    artifact = await engine.catalogs.revision(scope_id, family, artifact_id, revision)
    return json_response(await COMPUTING.run(scope_id, revision_view, scope_id, artifact))
