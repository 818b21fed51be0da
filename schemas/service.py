"""Responses about the service itself: errors and health."""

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
