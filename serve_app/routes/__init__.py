"""The HTTP routes, one module per subject."""

from serve_app.routes.native import (
    batch,
    erasure,
    feedback,
    inspecting,
    keys,
    mcp,
    memories,
    scope_settings,
    service,
)
from serve_app.routes.powercontext import (
    artifacts,
    atomic_memories,
    health,
    memory_search,
    scopes,
    search,
    skills,
    tags,
    topics,
)

# In the order of the OpenAPI document, in which each example builds on those before it.
_SEARCH = search, memory_search, feedback
_RECORDS = scope_settings, scopes, batch, artifacts, topics, tags, atomic_memories, skills, erasure
ROUTERS = [
    module.router for module in (memories, inspecting, mcp, *_SEARCH, *_RECORDS, keys, health, service)
]
