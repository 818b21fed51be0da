"""Tags, which belong to an artifact as a whole and make no revision."""

import functools
from collections.abc import Iterator

from fastapi import APIRouter, Response

from cluster.catalog import listing
from cluster.writes import artifacts
from schemas.api.artifacts import ReadFamily, WrittenFamily
from schemas.api.pages import Page
from schemas.api.search import Filters
from schemas.api.tags import NewTags, TaggedArtifact, TagQuery, TagSet
from schemas.families import FAMILIES
from schemas.json import Json
from schemas.storage.records import ACTIVE, Artifact
from serve_app.http.etags import CONDITIONAL_READ, IfMatch, IfNoneMatch, expected_etags, unless_known
from serve_app.http.openapi import ETAG, refuses, sends
from serve_app.http.paging import page_response
from serve_app.http.responses import json_response
from serve_app.routes.dependencies import ARTIFACT, SCOPE, Route, TheCaller, TheEngine, needs
from serve_app.routes.powercontext.views import digest

router = APIRouter(route_class=Route, tags=["tags"])


@router.get(
    ARTIFACT + "/tags", response_model=TagSet, responses=CONDITIONAL_READ, openapi_extra=needs("read")
)
async def get_artifact_tags(
    scope_id: str, family: ReadFamily, artifact_id: str, engine: TheEngine, if_none_match: IfNoneMatch = ""
) -> Response:
    """The tags, with an ETag of their own."""
    catalog = await engine.catalogs.existing(scope_id)
    erased_at = catalog.floor(family, artifact_id).highest  # first, so that an old head never gets a new ETag
    head = await catalog.require_head(family, artifact_id)
    return unless_known(_tag_set(scope_id, head), head.tags_etag(erased_at), if_none_match)


@router.put(
    ARTIFACT + "/tags",
    response_model=TagSet,
    responses=sends(ETAG) | refuses("tag_precondition_failed"),
    openapi_extra=needs("write"),
)
async def replace_artifact_tags(
    scope_id: str,
    family: WrittenFamily,
    artifact_id: str,
    request: NewTags,
    engine: TheEngine,
    if_match: IfMatch = None,
) -> Response:
    """Set all the tags, unless they have changed since their ETag was read."""
    etags = expected_etags(if_match)
    edit = functools.partial(artifacts.replace_tags, family, artifact_id, etags, request.tags)
    head, etag = await engine.writer.write(scope_id, edit)
    return json_response(_tag_set(scope_id, head), headers={"ETag": etag})


@router.post(SCOPE + "/artifact-tags/query", response_model=Page[TaggedArtifact], openapi_extra=needs("read"))
async def query_artifact_tags(
    scope_id: str, request: TagQuery, engine: TheEngine, caller: TheCaller
) -> Response:
    """The artifacts that have the tags, by family and id."""
    catalog = await engine.catalogs.existing(scope_id)
    wanted = Filters.of(tags=request.tags, tag_match=request.match)
    families = sorted(FAMILIES.keys() & (request.families or FAMILIES))

    def entries(after: str) -> Iterator[tuple[str, Json]]:
        last_family, _, last_id = after.partition(" ")
        for family in (family for family in families if family >= last_family):
            for sort_key, head in listing.by_id(catalog, family, last_id if family == last_family else ""):
                if (request.include_inactive or head.state == ACTIVE) and wanted.passes(None, head.tags):
                    yield f"{family} {sort_key}", _tag_set(scope_id, head) | {"reference": head.ref()}

    return await page_response(request, caller, scope_id, [catalog.incarnation], entries)


def _tag_set(scope_id: str, artifact: Artifact) -> Json:
    return {
        "scope_id": scope_id,
        "target": {"type": "artifact", "family": artifact.family, "artifact_id": artifact.artifact_id},
        "tags": artifact.tags,
        "tag_digest": digest({"tags": artifact.tags}),
    }
