"""The HTTP routes, one module per subject."""

from serve_app.routes import (
    artifacts,
    erasure,
    feedback,
    health,
    keys,
    memories,
    memory_search,
    metrics,
    scopes,
    search,
    skills,
    tags,
    topics,
)

SUBJECTS = (
    search,
    memory_search,
    topics,
    feedback,
    scopes,
    artifacts,
    tags,
    memories,
    skills,
    erasure,
    keys,
    health,
    metrics,
)
ROUTERS = [module.router for module in SUBJECTS]
