"""Cases from a labelled set in BEIR's layout."""

from collections.abc import Collection
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from jobs.ingest.readers.json_values import json_records
from jobs.ingest.readers.sources import file_at
from jobs.ingest.rows import column_name
from jobs.replay.cases import Case, Cases
from jobs.replay.qrels import read_qrels
from schemas.api.search import MemorySearchRequest, Query, SearchRequest
from schemas.errors import ScopefuseError, invalid, invalid_from
from schemas.families import ATOMIC
from schemas.fields import Label, ScopeId, Time, current_time


class _Row(BaseModel, coerce_numbers_to_str=True):
    id: Label = Field(validation_alias=AliasChoices("_id", "id"))
    text: Query
    scope: ScopeId | None = None
    now: Time | None = None


def labelled_cases(queries: Path, qrels: Path | None, family: str, only: Collection[str]) -> Cases:
    """A single scope in `only` is also that of the queries that name none."""
    labels = read_qrels(qrels) if qrels else {}
    rows = _read_queries(queries, next(iter(only)) if len(only) == 1 else None)
    wanted = sorted(
        (row.scope or "", number, row)
        for number, row in enumerate(rows.values())
        if not only or row.scope in only
    )
    if not wanted:
        raise invalid([], f"{queries} holds no query{' of that scope' if only else ''}")
    now, request = current_time(), MemorySearchRequest if family == ATOMIC.name else SearchRequest
    each = (
        Case(row.id, scope_id, family, request(query=row.text, now=row.now or now), labels.get(row.id))
        for scope_id, _, row in wanted
    )
    return Cases(
        each,
        len(wanted),
        sum(row.id in labels for *_, row in wanted),
        False,
        sum(len(grades) for id_, grades in labels.items() if id_ not in rows),
        default_now=now,
    )


def _read_queries(file: Path, default_scope: str | None) -> dict[str, _Row]:
    rows: dict[str, _Row] = {}
    for location, value, *_ in json_records(str(file), file_at(file).lines()):
        try:
            if not isinstance(value, dict):
                raise invalid([], "a query must be a JSON object with `_id` and `text`")
            row = _Row.model_validate({column_name(key): field for key, field in value.items()} | value)
            row.scope = row.scope or default_scope
            if row.scope is None:
                raise invalid(["scope"], "is missing; give it in every row, or with one --scope")
            if rows.setdefault(row.id, row) is not row:
                raise invalid(["_id"], f"{row.id!r} is repeated")
        except (ScopefuseError, ValidationError) as error:
            fault = invalid_from(error.errors()) if isinstance(error, ValidationError) else error
            raise location.refusal(fault) from None
    return rows
