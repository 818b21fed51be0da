"""The way from a request to its route: the body is received and checked, and the scope waits for its turn."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from fastapi import Response
from pydantic import BaseModel
from starlette.types import Receive, Scope

from cluster.concurrency.processes import FairProcesses
from cluster.concurrency.threads import COMPUTING
from schemas.errors import MAX_REPORTED_PROBLEMS, invalid
from serve_app.http.access import Caller, Permission
from serve_app.http.front import Front
from serve_app.http.parsing import Body, parsed, validated
from serve_app.http.uploads import Upload

# Checking is one library call, which holds the interpreter for a millisecond for every hundred faulty values.
INLINE_BYTES = 512
THREAD_BYTES, THREAD_VALUES = 64 * 2**10, 256
_PARSERS = FairProcesses("parse", 4)


class Terms(NamedTuple):
    """What a route asks of its requests."""

    permission: Permission
    writes: bool
    shape: type[BaseModel] | None
    most_bytes: int


async def take_in(
    front: Front,
    scope: Scope,
    receive: Receive,
    terms: Terms,
    scope_id: str | None,
    answer: Callable[[Any], Awaitable[Response]],
) -> Response:
    """`scope_id` is the path's. `answer` gets the body as JSON, or already validated."""
    caller: Caller = scope["caller"]
    caller.require(terms.permission, scope_id)

    async def admit(body: Body) -> Response:
        async def work() -> Response:
            if body.refusal:
                raise body.refusal
            return await answer(body.value)

        # The route gets this very parse, so a repeated key cannot show it another scope than this check.
        caller.require(terms.permission, body.scope_id)
        tenant = caller.tenant(scope_id or body.scope_id)
        scope["payer"] = tenant, terms.writes
        response = await front.admission.serve(tenant, work, terms.writes)
        return front.downloads.paced(tenant, response, may_refuse=not terms.writes)

    if terms.shape is None:
        return await admit(Body())
    headers = scope["header_values"]
    async with Upload(front.uploads, caller.tenant(scope_id), receive, terms.most_bytes) as upload:
        chunks = await upload.read(int(headers.get(b"content-length", 0)))
        # A web page can send other types to any address without the browser asking first.
        if headers.get(b"content-type", "").partition(";")[0].strip().lower() != "application/json":
            body = Body(refusal=invalid([], "the Content-Type must be application/json"))
        elif upload.nbytes <= INLINE_BYTES:
            body = parsed(chunks)
        elif upload.nbytes <= THREAD_BYTES and sum(chunk.count(b",") for chunk in chunks) < THREAD_VALUES:
            body = await COMPUTING.run(upload.tenant, validated, chunks, terms.shape, MAX_REPORTED_PROBLEMS)
        else:
            body = await _PARSERS.run(upload.tenant, validated, chunks, terms.shape, 0)
        del chunks
        upload.finish()
        return await admit(body)
