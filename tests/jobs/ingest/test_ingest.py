import json
import os
from pathlib import Path

import pytest

from jobs.ingest.load import ingest
from jobs.ingest.rows import RowFormat
from jobs.runtime.job import Job
from schemas.api.artifacts import BatchRequest
from schemas.errors import ScopefuseError
from schemas.fields import MAX_BODY_BYTES
from schemas.settings.root import Settings
from tests.jobs.support import Watcher

GOOD = {"id": "a", "scope": "s", "text": "first"}


def lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def sent_for(*files, scope=None):
    """Each batch as (scope, items), after checking that the API would take it."""
    sent = []

    async def send(scope_id, body):
        assert len(body) < MAX_BODY_BYTES
        BatchRequest.model_validate(json.loads(body))
        sent.append((scope_id, json.loads(body)["artifacts"]))

    with Job("ingest", Settings(), Watcher()) as job:
        ingest(job, files, RowFormat(scope_id=scope), True, send)
    return sorted(sent, key=lambda batch: batch[0])


@pytest.fixture(autouse=True)
def without_ray(monkeypatch):
    monkeypatch.setattr("jobs.ingest.checking.FEW_BYTES", 2**30)


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (file := tmp_path / "rows.jsonl").write_bytes(content)
        return sent_for(file, **options)

    return load


def test_every_field_of_a_row_finds_its_place(load):
    context = {"thread": "t", "position": 0, "time": "2025-03-04T09:30:00", "author": "operator"}
    row = {"_id": 7, "scope": "s", "title": "Title", "text": "Text", "kind": "fact", "tags": ["x"]}
    item = {
        "family": "atomic-memory",
        "artifact_id": "7",
        "content": {"kind": "fact", "text": "Title\nText"},
        "tags": ["x"],
        "context": context,
        "metadata": {"n": 1, "source": "chat"},
    }
    assert load(lines(row | context | {"metadata": {"n": 1}, "source": "chat"})) == [("s", [item])]


def test_null_and_an_empty_title_mean_absent(load):
    nulls = dict.fromkeys(["_id", "kind", "tags", "thread", "time", "metadata", "other"])
    item = {"family": "atomic-memory", "artifact_id": "a", "content": {"kind": "note", "text": "first"}}
    assert load(lines(GOOD | nulls | {"title": ""})) == [("s", [item])]


def test_a_whole_position_may_be_written_with_a_point(load):
    assert load(lines(GOOD | {"position": 3.0})) == load(lines(GOOD | {"position": 3}))


def test_the_given_scope_replaces_the_rows_own(load):
    [(scope, items)] = load(lines(GOOD, {"id": "b", "text": "second"}), scope="given")
    assert (scope, len(items)) == ("given", 2)


def test_a_bom_crlf_and_blank_lines_change_nothing(load):
    clean = lines(GOOD, GOOD | {"id": "b", "text": "one\u2028line"})
    assert load(b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n \r\n").rstrip()) == load(clean)
    assert load(clean)[0][1][1]["content"]["text"] == "one\u2028line"


def test_a_pipe_can_be_loaded(load):
    read_end, write_end = os.pipe()
    os.write(write_end, lines(GOOD))
    os.close(write_end)
    assert sent_for(Path(f"/dev/fd/{read_end}")) == load(lines(GOOD))
    os.close(read_end)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"id": True}, "id"),
        ({"id": 1.5}, "id"),
        ({"id": None, "_id": "x" * 513}, "_id"),
        ({"scope": None}, "scope"),
        ({"scope": ".."}, "scope"),
        ({"text": ["a"]}, "text"),
        ({"text": "\ud800"}, "text"),
        ({"text": "x" * (2**18 - 2), "title": "long"}, "text"),
        ({"title": 3}, "title"),
        ({"tags": ["ok", 3]}, "tags.1"),
        ({"position": "third"}, "position"),
        ({"position": 1.5}, "position"),
        ({"time": "yesterday"}, "time"),
        ({"metadata": [], "other": 1}, "metadata"),
        ({"metadata": {"n": float("nan")}}, "metadata"),
        ({"metadata": {"n": 10**30}}, "metadata"),
        ({"metadata": {"source": 1}, "source": 2}, "source"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_row_names_its_file_line_and_field(load, change, field):
    with pytest.raises(ScopefuseError, match=rf"rows\.jsonl, line 3: {field}: "):
        load(lines(GOOD) + b"\n" + json.dumps(GOOD | {"id": "b"} | change).encode())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        (b'{"text": ', "not JSON"),
        (b"[1]", "JSON object"),
        (b"[" * 100_000, "too deep"),
        (b"x" * 2**25, "longer than"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unreadable_line_is_named(load, line, cause):
    with pytest.raises(ScopefuseError, match=f"line 2: .*{cause}"):
        load(lines(GOOD) + line)


def test_a_repeated_id_names_both_lines(tmp_path):
    (first := tmp_path / "first.jsonl").write_bytes(lines(GOOD | {"scope": "S"}, GOOD))
    (second := tmp_path / "second.jsonl").write_bytes(lines(GOOD))
    with pytest.raises(ScopefuseError, match=r"second\.jsonl, line 1: id: 'a' .*first\.jsonl, line 2"):
        sent_for(first, second)


def test_interleaved_scopes_make_full_batches_in_the_order_read(load):
    sent = load(lines(*({"id": n, "scope": "ab"[n % 2], "text": "x"} for n in range(2100))))
    assert [(scope, len(items)) for scope, items in sent] == [("a", 1000), ("a", 50), ("b", 1000), ("b", 50)]
    assert [int(item["artifact_id"]) for item in sent[0][1]] == list(range(0, 2000, 2))


def test_large_rows_are_split_below_the_body_limit(load):
    sent = load(lines(*(GOOD | {"id": n, "metadata": {"pad": "x" * 60_000}} for n in range(300))))
    assert sum(len(items) for _, items in sent) == 300
