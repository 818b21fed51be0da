"""The HTTP routes, one module per subject."""

from serve_app.routes import (
    artifacts,
    feedback,
    health,
    keys,
    memories,
    memory_search,
    scopes,
    search,
    skills,
    tags,
    topics,
)

ROUTERS = [
    module.router
    for module in (
        search,
        memory_search,
        topics,
        feedback,
        scopes,
        artifacts,
        tags,
        memories,
        skills,
        keys,
        health,
    )
]
