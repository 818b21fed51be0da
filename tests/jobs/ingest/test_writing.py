"""Loading straight into a store, which must equal sending the same rows as batches."""

import functools
import json
import random
import re
from collections import defaultdict
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cluster.writes.draft import Draft
from jobs.backfill import backfill
from jobs.ingest.load import ingest
from jobs.ingest.pieces import PIECE_BYTES, Location, Values, in_packs
from jobs.ingest.rows import RowFormat
from jobs.retokenize import retokenize
from schemas.fields import current_time, microseconds
from tests.jobs.support import notes, once
from tests.support import memory, ok


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    for name in ("TEXT_TASK_SIZES", "EMBEDDING_TASK_SIZES"):
        monkeypatch.setattr(f"jobs.ingest.writing.{name}", (7, 7))
    monkeypatch.setattr("jobs.ingest.readers.json_lines.PIECE_BYTES", 300)
    monkeypatch.setattr("jobs.ingest.readers.parquet.ROWS_PER_READ", 2)


def rows_of(scope, artifacts):
    return [
        {"id": a["artifact_id"], "scope": scope, **a["content"], **a.get("context", {})} for a in artifacts
    ]


def jsonl(path, rows):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def parquet(path, **columns):
    pq.write_table(pa.table(columns), path)
    return path


def load(bench, rows, **options):
    return bench.job(ingest, [jsonl(bench.folder / "rows.jsonl", rows)], RowFormat(), **options)


def test_a_load_equals_the_same_batches(bench):
    first, second = notes(30), [*notes(10, 25), memory("m3", "apples anew")]
    for artifacts in (first, second):
        bench.api.batch("sent", *artifacts)
        load(
            bench,
            [
                row
                for pair in zip(rows_of("a", artifacts), rows_of("b", artifacts), strict=True)
                for row in pair
            ],
        )
    assert bench.answers("a") == bench.answers("b") == bench.answers("sent")
    assert [bench.api.read("a", id_).json()["revision"] for id_ in ("m3", "m25", "m34")] == [2, 1, 1]
    rows = bench.rows()
    load(bench, rows_of("a", second))
    assert bench.rows() == rows


def test_a_write_that_comes_between_keeps_its_revision(bench):
    load(
        bench,
        rows_of("s", notes(30)),
        meanwhile=once(lambda: bench.api.batch("s", memory("m15", "live", tags=["kept"]))),
    )
    revisions = [row["revision"] for row in bench.rows() if row["artifact_id"] == "m15"]
    (found,) = bench.api.search("s", "number15")
    assert (revisions, found["revision"], found["lineage"]["tags"]) == ([1, 2], 2, ["kept"])
    assert len({row["artifact_id"] for row in bench.rows()} - {""}) == 30


@pytest.mark.parametrize("there", [{"analyzer": "plain"}, {"embedding": "new"}])
def test_rows_drafted_before_a_switch_land_as_the_switch_needs(bench, there):
    def switch():
        bench.job(retokenize, (), **there) if "analyzer" in there else bench.job(backfill, "new", True, ())

    load(bench, rows_of("s", notes(30)), meanwhile=once(switch))
    bench.server(**there).batch("native", *notes(30))
    assert bench.answers("s") == bench.answers("native")


def test_parquet_gives_what_json_gives(bench):
    file = parquet(
        bench.folder / "rows.PARQUET",
        id=[7, 8, 9],
        text=pa.array(["apples 数据", "pears", "pears"]).dictionary_encode(),
        position=[3.0, float("nan"), None],
        time=pa.array([datetime(2025, 3, 4, 9, tzinfo=UTC), None, None], pa.timestamp("ns", "+08:00")),
        tags=[["x"], [], None],
        metadata=pa.array([[("k", date(2025, 1, 2))], None, None], pa.map_(pa.string(), pa.date32())),
        price=[Decimal("0.10"), None, None],
        __index_level_0__=[0, 1, 2],
    )
    assert bench.command("ingest", file, "--scope", "s")["rows"] == 3
    (found,) = bench.api.search("s", "数据")
    assert (found["artifact_id"], found["lineage"]["tags"]) == ("7", ["x"])
    assert found["lineage"]["context"] == {"position": 3, "time": "2025-03-04T17:00:00+08:00"}
    assert found["lineage"]["metadata"] == {"k": "2025-01-02", "price": "0.10"}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"position": [1, 2, -3]}, "rows.parquet, row 3: position: "),
        ({"id": [1, 2, 1]}, "row 3: id: '1' is already in scope 's', from "),
        ({"blob": [b"", b"", b"\xff"]}, "blob: cannot be read"),
        (None, "as Parquet"),
    ],
)
def test_bad_parquet_is_named_and_nothing_is_written(bench, columns, cause):
    file = bench.folder / "rows.parquet"
    parquet(file, **{"id": [1, 2, 3], "text": ["a", "b", "c"]} | columns) if columns else file.write_text(
        "{}"
    )
    result = bench.try_command("ingest", file, "--scope", "s")
    assert (result.exit_code, cause in result.stderr, bench.rows()) == (2, True, []), result.stderr


def test_a_bad_line_in_a_later_piece_has_its_own_number(bench):
    file = jsonl(bench.folder / "rows.jsonl", [*rows_of("s", notes(40)), {"id": "bad"}])
    assert "line 41: " in bench.try_command("ingest", file).stderr
    assert bench.rows() == []


def test_a_folder_stands_for_its_known_files(bench):
    folder = bench.folder / "export"
    folder.mkdir()
    (folder / "linked").symlink_to(jsonl(bench.folder / "deep/a.jsonl", rows_of("s", notes(2))).parent)
    parquet(folder / "b.parquet", id=["p"], scope=["s"], text=["pears"])
    for name in ("_temporary/c.jsonl", ".hidden.jsonl", "_SUCCESS", "notes.txt"):
        jsonl(folder / name, ["not a row"])
    result = bench.try_command("ingest", folder)
    assert result.stdout.startswith("Loaded 3 rows")
    assert ("left out 1 of" in result.stderr, "notes.txt" in result.stderr) == (True, True)
    (empty := folder / "empty").mkdir()
    assert "holds no file" in bench.try_command("ingest", empty).stderr


@pytest.fixture
def small_buckets(monkeypatch):
    """So that a shuffle takes several rounds, and a scope several buckets."""
    monkeypatch.setattr("jobs.runtime.shuffle.FAN_OUT", 2)
    monkeypatch.setattr("jobs.runtime.shuffle.TASK_BYTES", 2000)
    monkeypatch.setattr("jobs.ingest.shares.BUCKET_BYTES", 1500)
    monkeypatch.setattr("jobs.ingest.repeats.BUCKET_BYTES", 2000)
    monkeypatch.setattr("jobs.ingest.spool.SCOPES_BEFORE_ADDING_UP", 5)


def test_shuffled_rows_land_once_and_in_the_order_read(bench, small_buckets):
    dice = random.Random(0)
    scopes = ["large"] * 12 + ["medium"] * 3 + [f"small{n}" for n in range(12)]
    rows = [{"scope": dice.choice(scopes), "text": f"note {dice.randrange(40)}"} for _ in range(150)]
    expected, written = defaultdict(list), defaultdict(list)
    for scope, text in dict.fromkeys((row["scope"], row["text"]) for row in rows):
        expected[scope].append(text)
    done = load(bench, rows)
    assert (done["scopes"], done["rows"]) == (len(expected), sum(map(len, expected.values())))
    assert done["rows"] < len(rows)
    for row in (row for row in bench.rows() if row["entry"] == "artifact"):
        body = json.loads(row["body"])
        written[row["scope_id"]].append((microseconds(body["created_at"]), body["content"]["text"]))
    assert {scope: [text for _, text in own] for scope, own in written.items()} == expected
    assert all(own == sorted(own) for own in written.values())


def test_small_files_share_a_task_and_a_repeated_id_still_names_both(bench):
    contents = {"a": notes(3), "b": notes(2, 10), "c": [*notes(1, 20), *notes(1, 11)]}
    files = [jsonl(bench.folder / f"{name}.jsonl", rows_of("s", own)) for name, own in contents.items()]
    result = bench.try_command("ingest", *files)
    assert re.search(
        r"c.jsonl, line 2: id: 'm11' is already in scope 's', from .*b.jsonl, line 2$", result.stderr
    )
    pieces = [Values(Location("file", "line", 1), [], PIECE_BYTES // 5)] * 7
    assert list(map(len, in_packs(pieces))) == [3, 3, 1]


def test_the_first_repeated_id_is_named_whatever_its_bucket(bench, small_buckets):
    rows = rows_of("s", notes(60)) + rows_of("t", notes(60)) + rows_of("s", notes(30, 20))
    result = bench.try_command("ingest", jsonl(bench.folder / "rows.jsonl", rows))
    assert re.search(r"line 121: id: 'm20' is already in scope 's', from .*, line 21$", result.stderr)
    assert bench.rows() == []


def test_a_write_between_a_draft_and_its_commit_keeps_its_revision(bench, failpoints):
    failpoints.once("ingest.before_commit", lambda: bench.api.batch("s", memory("m9", "live")), skipping=1)
    load(bench, rows_of("s", notes(30)))
    assert [row["revision"] for row in bench.rows() if row["artifact_id"] == "m9"] == [1, 2]
    assert bench.api.ids("s", "number9") == ["m9"]


def test_an_erasure_between_a_draft_and_its_commit_leaves_no_old_metadata(bench, failpoints):
    bench.api.batch("s", *(note | {"metadata": {"old": 1}} for note in notes(14)))
    erase = functools.partial(bench.api.http.post, "/v1/scopes/s/memories/delete", json={"ids": ["m1", "m9"]})
    failpoints.once("ingest.before_commit", lambda: ok(erase()))
    load(bench, [row | {"text": "changed"} for row in rows_of("s", notes(14))])
    found = bench.api.search("s", "changed", limit=20)
    assert (len(found), {r["artifact_id"] for r in found if not r["lineage"].get("metadata")}) == (
        14,
        {"m1", "m9"},
    )


def test_a_revision_that_was_queued_earlier_is_not_dated_before_its_head(bench):
    queued_at = current_time()
    bench.api.add("s", {"id": "a", "text": "apples"})
    catalog = bench.api.engine.catalogs.recent("s")
    head, draft = catalog.stored_head("atomic-memory", "a"), Draft("s", catalog, "plain-1", None, queued_at)
    revision = draft.add_revision("atomic-memory", "a", head.content | {"text": "pears"})
    assert microseconds(revision.updated) > microseconds(head.updated)
