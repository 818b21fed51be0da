"""What the store keeps of a job's progress."""

from dataclasses import dataclass
from typing import Literal

from schemas.fields import seconds_since
from schemas.storage.records import Record

HEARTBEAT_SECONDS = 3
SILENT_SECONDS = 30


@dataclass(slots=True, kw_only=True)
class JobRecord(Record):
    name: str
    started_at: str
    updated_at: str
    state: Literal["running", "done", "failed", "interrupted"] = "running"
    stage: str = ""
    done: int = 0
    total: int | None = None
    failures: int = 0

    @property
    def apparent_state(self) -> str:
        """A job that was killed could not say so."""
        silence = seconds_since(self.updated_at)
        return "interrupted" if self.state == "running" and silence > SILENT_SECONDS else self.state
