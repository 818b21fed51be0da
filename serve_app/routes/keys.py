"""Access keys."""

from fastapi import APIRouter

from serve_app.routing import Route

router = APIRouter(route_class=Route, tags=["keys"])
