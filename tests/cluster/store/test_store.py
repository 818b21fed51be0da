import os
from pathlib import Path

import lance
import lancedb
import pyarrow as pa
import pytest

from cluster.store import LostRace, Store, scope_hash
from schemas.errors import SetupError
from schemas.storage import tables
from tests.support import memory


def row(seq):
    return pa.Table.from_pylist(
        [{"scope_id": "s", "seq": seq, "family": "", "artifact_id": "", "scope_hash": 0}], tables.SHARD
    )


def test_the_scope_hash_never_changes():
    assert scope_hash("René") == 298181486383442600


def test_of_two_appends_on_one_snapshot_only_one_lands(tmp_path):
    first, second = Store(str(tmp_path), 1).shards()[0], Store(str(tmp_path)).shards()[0]
    stale = second.latest()
    first.append(row(1), first.latest())
    with pytest.raises(LostRace):
        second.append(row(2), stale)
    assert second.latest().to_table()["seq"].to_pylist() == [1]
    assert len(list(tmp_path.glob("shard-0000.lance/data/*"))) == 1


def test_a_compaction_does_not_trip_the_fence(tmp_path):
    shard = Store(str(tmp_path), 1).shards()[0]
    for seq in (1, 2):
        before = shard.append(row(seq), shard.latest())
    lance.dataset(before.uri).optimize.compact_files()
    assert sorted(shard.append(row(3), before).to_table()["seq"].to_pylist()) == [1, 2, 3]


def test_everything_a_write_makes_is_synced_before_its_reply(api, tmp_path, monkeypatch):
    api.batch("s", memory("a", "text"))
    before = set(tmp_path.rglob("*"))
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    api.batch("s", memory("b", "text"))
    made = set(tmp_path.rglob("*")) - before
    assert {path.suffix for path in made} == {".lance", ".manifest", ".txn"}
    assert {path.stat().st_ino for path in made | {path.parent for path in made}} <= synced


def test_lancedb_lists_and_reads_every_shard(open_api, tmp_path):
    api = open_api(shards=3)
    for scope in "abcdefgh":
        api.batch(scope, memory("m", "text"))
    database = lancedb.connect(tmp_path / "store")
    shards = [name for name in database.list_tables().tables if name.startswith("shard-")]
    assert len(shards) == 3
    rows = [row for name in shards for row in database.open_table(name).to_arrow().to_pylist()]
    assert sorted(row["scope_id"] for row in rows if row["entry"] == "artifact") == list("abcdefgh")


def test_the_shard_count_is_the_stores(tmp_path):
    Store(str(tmp_path), 3)
    assert Store(str(tmp_path), 5).shard_count == 3


def test_any_folder_name_works(open_api, tmp_path):
    folder = tmp_path / "a b#c?d%20'数"
    open_api(data=folder).batch("s", memory("a", "text"))
    assert open_api(data=folder).ids("s", "text") == ["a"]
    assert list(tmp_path.iterdir()) == [folder]


def test_a_newer_format_is_refused(tmp_path):
    Store(str(tmp_path), 1)
    newer = pa.Table.from_pylist([{"format": tables.FORMAT + 1, "shards": 1}], tables.STORE)
    lance.write_dataset(newer, tmp_path / "store.lance", mode="append")
    with pytest.raises(SetupError, match="upgrade scopefuse"):
        Store(str(tmp_path), 1)


def test_a_foreign_folder_is_refused_and_left_alone(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(SetupError, match="not a scopefuse store"):
        Store(str(tmp_path), 1)
    assert list(tmp_path.iterdir()) == [tmp_path / "thesis.txt"]


def test_reading_creates_no_store(tmp_path):
    with pytest.raises(SetupError, match="no scopefuse store"):
        Store(str(tmp_path / "absent"))
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_is_one_line():
    with pytest.raises(SetupError, match=r"^cannot use .* as a store: Not a directory$"):
        Store(str(Path(__file__) / "store"), 1)


def test_an_interrupted_creation_is_finished(tmp_path):
    (tmp_path / "store.lance").mkdir()
    assert Store(str(tmp_path), 2).shards()[1].latest().count_rows() == 0
