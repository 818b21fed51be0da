"""The lines of an export, and the rows of a shard that they stand for."""

import base64
import dataclasses
from typing import Annotated, Any, Literal

import orjson
from pydantic import Base64Bytes, BaseModel, Field, TypeAdapter

from cluster.store import scope_hash, scope_row
from cluster.writes.rows import LogRow, artifact_columns
from schemas.api.keys import KeyRecord
from schemas.families import FamilyName
from schemas.fields import ArtifactId, RevisionNumber, ScopeId
from schemas.storage import tables
from schemas.storage.records import Artifact, ScopeRecord
from schemas.storage.tombstones import WHOLE_SCOPE, Revocation, Tombstone

FORMAT, VERSION = "scopefuse-export", 2


def line_of(row: LogRow) -> dict[str, Any]:
    line = {"type": row["entry"], "scope": row["scope_id"], "seq": row["seq"]}
    if row["entry"] == tables.PASSAGES_ENTRY:
        line |= {name: row[name] for name in ("family", "artifact_id", "revision")}
    else:
        line["record"] = orjson.Fragment(row["body"])
    if row["analyzer"] is not None:
        line |= {"analyzer": row["analyzer"], "tokens": row["tokens"]}
    if row["vectors"] is not None:
        line |= {"model": row["model"], "vectors": [base64.b64encode(v).decode() for v in row["vectors"]]}
    return line


def encoded(line: dict[str, Any]) -> bytes:
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


class _Line(BaseModel, strict=True, extra="forbid"):
    """Not a `Shape`, whose check of the keys would make pydantic take the line for Python values."""


class Header(_Line):
    type: Literal["header"]
    format: Literal["scopefuse-export"]
    version: Literal[1, 2]
    exported_at: str


class End(_Line):
    type: Literal["end"]
    sha256: str
    """Of all bytes before this line."""


class AnalyzerLine(_Line):
    type: Literal["analyzer"]
    version: str
    name: str
    definition: dict[str, Any]


class KeyLine(_Line):
    type: Literal["key"]
    id: str
    seq: RevisionNumber
    record: KeyRecord


class TombstoneLine(_Line):
    type: Literal["tombstone"]
    record: Tombstone


class RevocationLine(_Line):
    type: Literal["revocation"]
    record: Revocation


class MissingLine(_Line):
    type: Literal["missing"]
    table: str
    reason: str


class _Entry(_Line):
    scope: ScopeId
    seq: RevisionNumber


class ScopeLine(_Entry):
    type: Literal["scope"]
    record: ScopeRecord

    @property
    def subject(self) -> tuple[str, str]:
        return WHOLE_SCOPE

    def row(self, offset: int) -> LogRow:
        dropped = {producer: seq + offset for producer, seq in self.record.dropped.items()}
        record = dataclasses.replace(self.record, dropped=dropped, table=None)  # upkeep makes a new one
        return scope_row(self.scope, self.seq + offset, record)


class _WithPassages(_Entry):
    analyzer: str | None = None
    tokens: list[str] | None = None
    model: str | None = None
    vectors: list[Base64Bytes] | None = None

    def _columns(self, offset: int) -> LogRow:
        key = {"scope_id": self.scope, "scope_hash": scope_hash(self.scope), "seq": self.seq + offset}
        return key | {name: getattr(self, name) for name in ("analyzer", "tokens", "model", "vectors")}


class ArtifactLine(_WithPassages):
    type: Literal["artifact"]
    record: Artifact

    @property
    def subject(self) -> tuple[str, str]:
        return self.record.family, self.record.artifact_id

    def row(self, offset: int) -> LogRow:
        return self._columns(offset) | artifact_columns(self.record)


class PassagesLine(_WithPassages):
    type: Literal["passages"]
    family: FamilyName
    artifact_id: ArtifactId
    revision: RevisionNumber

    @property
    def subject(self) -> tuple[str, str]:
        return self.family, self.artifact_id

    def row(self, offset: int) -> LogRow:
        named = {"family": self.family, "artifact_id": self.artifact_id, "revision": self.revision}
        return self._columns(offset) | named | {"entry": tables.PASSAGES_ENTRY}


EntryLine = ScopeLine | ArtifactLine | PassagesLine
Line = Header | End | AnalyzerLine | KeyLine | TombstoneLine | RevocationLine | MissingLine | EntryLine
LINE: TypeAdapter[Line] = TypeAdapter(Annotated[Line, Field(discriminator="type")])
