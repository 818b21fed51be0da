"""A request's second step, once its route is known: authorise, read the body, pass admission, run the route."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fastapi import Response
from pydantic import BaseModel
from starlette.types import Receive, Scope

from cluster.concurrency.processes import FairProcesses
from cluster.concurrency.threads import COMPUTING
from schemas.errors import MAX_REPORTED_PROBLEMS, invalid
from serve_app.http.access import Permission
from serve_app.http.parsing import Body, parsed, validated
from serve_app.http.state import context_of
from serve_app.http.uploads import Upload

# Validation is one library call, which holds the GIL for a millisecond for every hundred faulty values.
INLINE_BYTES = 512
THREAD_BYTES, THREAD_VALUES = 64 * 2**10, 256
_PARSERS = FairProcesses("parse", 4)


class RoutePolicy(NamedTuple):
    """What `dispatch` must know about a route."""

    operation: str
    permission: Permission
    writes: bool  # admitted and timed as a write, as administration and long reads also are
    body_model: type[BaseModel] | None
    max_body_bytes: int
    skips_admission: bool = False


async def dispatch(
    asgi_scope: Scope,
    receive: Receive,
    policy: RoutePolicy,
    path_scope_id: str | None,
    handler: Callable[[Any], Awaitable[Response]],
) -> Response:
    """`handler` is the route. It gets the body as JSON, or already validated."""
    context = context_of(asgi_scope)
    server, caller = context.server, context.caller
    context.operation, context.writes = policy.operation, policy.writes
    caller.require(policy.permission, path_scope_id)
    if policy.skips_admission:
        return await handler(None)

    async def admit(body: Body) -> Response:
        def run_route() -> Awaitable[Response]:
            if body.error:
                raise body.error
            return handler(body.value)

        # The route gets this very parse, so a repeated key cannot show it another scope than this check.
        caller.require(policy.permission, body.scope_id)
        tenant = context.tenant = caller.tenant(path_scope_id or body.scope_id)
        response = await server.admission.run(tenant, run_route, policy.writes)
        return server.downloads.paced(tenant, response, may_refuse=not policy.writes)

    if policy.body_model is None:
        return await admit(Body())
    async with Upload(server.uploads, caller.tenant(path_scope_id), receive, policy.max_body_bytes) as upload:
        chunks = await upload.read(int(context.headers.get(b"content-length", 0)))
        # A web page can send other types to any address without the browser asking first.
        if context.header(b"content-type").partition(";")[0].strip().lower() != "application/json":
            body = Body(error=invalid([], "the Content-Type must be application/json"))
        elif upload.nbytes <= INLINE_BYTES:
            body = parsed(chunks, policy.body_model)
        elif upload.nbytes <= THREAD_BYTES and sum(chunk.count(b",") for chunk in chunks) < THREAD_VALUES:
            body = await COMPUTING.run(
                upload.tenant, validated, chunks, policy.body_model, MAX_REPORTED_PROBLEMS
            )
        else:
            body = await _PARSERS.run(upload.tenant, validated, chunks, policy.body_model, 0)
        del chunks
        upload.finish()
        return await admit(body)
