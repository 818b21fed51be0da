"""The HTTP routes, one module per subject."""

from serve_app.routes import artifacts, health, keys, scopes, search

ROUTERS = [module.router for module in (search, artifacts, scopes, keys, health)]
