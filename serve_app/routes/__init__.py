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

# In the order of the OpenAPI document.
_SEARCH = search, memory_search, topics, feedback
_RECORDS = scopes, scope_settings, batch, artifacts, tags, atomic_memories, skills, erasure
ROUTERS = [
    module.router for module in (memories, mcp, inspecting, *_SEARCH, *_RECORDS, keys, health, service)
]
