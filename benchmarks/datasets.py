"""Reads labelled sets: folders holding corpus.jsonl, queries.jsonl and qrels.tsv, as in BEIR, plus scopes."""

import csv
import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.errors import BenchmarkError

CONTEXT = ("thread", "position", "time", "author")


class Query(NamedTuple):
    scope: str
    text: str


class LabelledQuery(NamedTuple):
    query: Query
    labels: dict[str, int]
    """The grade of each judged record, by id."""


def corpus_file(dataset: Path) -> Path:
    return _existing(dataset / "corpus.jsonl")


def read_rows(file: Path) -> list[dict[str, Any]]:
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def write_without_context(corpus: Path, copy: Path) -> None:
    rows = ({key: value for key, value in row.items() if key not in CONTEXT} for row in read_rows(corpus))
    copy.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def read_labelled_queries(dataset: Path) -> list[LabelledQuery]:
    """Queries without labels are left out, as trec_eval does."""
    labels: defaultdict[str, dict[str, int]] = defaultdict(dict)
    with _existing(dataset / "qrels.tsv").open(encoding="utf-8", newline="") as lines:
        for row in csv.DictReader(lines, delimiter="\t"):
            labels[row["query-id"]][row["corpus-id"]] = int(row["score"])
    return [
        LabelledQuery(Query(row["scope"], row["text"]), labels[row["_id"]])
        for row in read_rows(_existing(dataset / "queries.jsonl"))
        if row["_id"] in labels
    ]


def _existing(file: Path) -> Path:
    if not file.is_file():
        raise BenchmarkError(f"{file} is missing")
    return file
