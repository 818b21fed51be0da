"""Cases from a labelled set in BEIR's layout."""

import csv
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field, ValidationError

from jobs.ingest.json_files import line_pieces
from jobs.ingest.pieces import Location
from jobs.ingest.sources import Source
from jobs.replay.cases import Case, Cases
from schemas.api.search import MemorySearchRequest, Query, SearchRequest
from schemas.errors import ScopefuseError, invalid, invalid_from
from schemas.families import ATOMIC
from schemas.fields import Label, ScopeId, Time, artifact_id_of, current_time


class _Row(BaseModel, coerce_numbers_to_str=True):
    id: Label = Field(validation_alias=AliasChoices("_id", "id"))
    text: Query
    scope: ScopeId | None = None
    now: Time | None = None


def labelled_cases(queries: Path, qrels: Path | None, family: str, only: Collection[str]) -> Cases:
    """A single scope in `only` is also that of the queries that name none."""
    labels = _read_qrels(qrels) if qrels else {}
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
    for piece in line_pieces(str(file), Source(str(file), 0).lines()):
        for number, value in piece.values():
            try:
                if not isinstance(value, dict):
                    raise invalid([], "a query must be a JSON object with `_id` and `text`")
                row = _Row.model_validate(value)
                row.scope = row.scope or default_scope
                if row.scope is None:
                    raise invalid(["scope"], "is missing; give it in every row, or with one --scope")
                if rows.setdefault(row.id, row) is not row:
                    raise invalid(["_id"], f"{row.id!r} is repeated")
            except (ScopefuseError, ValidationError) as error:
                fault = invalid_from(error.errors()) if isinstance(error, ValidationError) else error
                raise piece.start._replace(number=number).refusal(fault) from None
    return rows


def _read_qrels(file: Path) -> dict[str, dict[str, int]]:
    labels: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for is_first, location, cells in _tab_separated(file):
        try:
            query_id, artifact_id, grade = cells
            labels[query_id][artifact_id_of(artifact_id)] = _grade(grade)
        except ValueError:
            if not (is_first and len(cells) == 3 and cells[2][:1].isalpha()):  # the header
                reason = "must hold a query's id, a record's id and a whole grade, separated by tabs"
                raise location.refusal(invalid([], reason)) from None
    if not labels:
        raise invalid([], f"{file} holds no label")
    return dict(labels)


def _grade(text: str) -> int:
    if not (grade := float(text)).is_integer():
        raise ValueError(text)
    return int(grade)


def _tab_separated(file: Path) -> Iterator[tuple[bool, Location, list[str]]]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as lines:
            reader = csv.reader(lines, delimiter="\t")
            rows = filter(any, ([cell.strip() for cell in row] for row in reader))
            for count, cells in enumerate(rows):
                yield not count, Location(str(file), "line", reader.line_num), cells
    except UnicodeDecodeError:
        raise invalid([], f"{file} is not UTF-8; save it as UTF-8") from None
    except (OSError, csv.Error) as error:
        raise invalid([], f"cannot read {file}: {getattr(error, 'strerror', error)}") from None
