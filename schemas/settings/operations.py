"""The settings that say how a deployment runs, and not what it answers."""

from typing import Self

from pydantic import ByteSize, Field, model_validator

from schemas.settings.sections import Section


class JobSettings(Section):
    cpus: int | None = Field(None, ge=1)
    """None is three quarters of the cluster's, rounded up."""
    cleanup_grace: float = Field(5, ge=0)  # seconds


class QueryLogSettings(Section):
    sample: float = Field(1, ge=0, le=1)
    retention_days: float = Field(30, gt=0, le=36_500)


class Limits(Section):
    """All but `scope_records` hold for each fusion replica."""

    requests: int = Field(512, ge=1)
    request_bytes: ByteSize = ByteSize(256 * 2**20)
    scope_requests: int = Field(256, ge=1)
    scope_searches: int = Field(4, ge=1)
    """Worked on at once, while other scopes are searched too."""
    scope_rate: float = Field(5000, gt=0)  # requests a second
    scope_records: int = Field(5_000_000, ge=1)
    read_timeout: float = Field(30, gt=0)  # seconds
    write_timeout: float = Field(600, gt=0)
    body_timeout: float = Field(10, gt=0)
    """For which the body of a request or of its answer may stand still."""


class Scaling(Section):
    min: int = Field(1, ge=1)
    max: int | None = Field(None, ge=1)
    """None follows from the cluster's size."""
    cpus: float = Field(0, ge=0)
    gpus: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max is not None and self.max < self.min:
            raise ValueError("max must not be below min")
        return self


class Keepers(Section):
    count: int = Field(1, ge=1)
    """They divide the shards among them."""
    cpus: float = Field(0, ge=0)

    @property
    def scaling(self) -> Scaling:
        return Scaling(min=self.count, max=self.count, cpus=self.cpus)


class Replicas(Section):
    fusion: Scaling = Scaling()
    lexical: Scaling = Scaling()
    vector: Scaling = Scaling()
    reranker: Scaling = Scaling()
    keeper: Keepers = Keepers()
    scale_up_after: float = Field(10, ge=0)  # seconds
    scale_down_after: float = Field(120, ge=0)
