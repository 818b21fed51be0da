"""Responses about the service itself: errors, health and capabilities."""

from typing import Any, Literal

from schemas.fields import Shape


class Error(Shape):
    code: str
    message: str
    details: dict[str, Any] | None


class ErrorEnvelope(Shape):
    error: Error


class Liveness(Shape):
    status: Literal["ok"]


class Readiness(Shape):
    status: Literal["ready", "degraded", "not_ready"]
    checks: dict[str, str]


class Capabilities(Shape):
    source_types: list[str]
    artifact_families: list[str]
    context_versions: list[str]
    search_modes: list[Literal["auto", "fts", "vector", "hybrid"]]
    memory_extraction: bool
    handoff_generation: bool


class Profiles(Shape):
    default: str
    profiles: list[str]
