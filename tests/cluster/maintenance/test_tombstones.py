"""What is erased or revoked stays so, through restores and the loss of a table."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from cluster.maintenance import purge
from cluster.maintenance.upkeep import Upkeep
from cluster.store import Store
from cluster.store.cleaning import repair
from cluster.store.table import manifest
from cluster.store.tombstones import TombstoneTable
from cluster.writes.rows import RowBuilder
from jobs import compact
from schemas.settings.root import Settings
from tests.cluster.maintenance.test_erasure import delete
from tests.failpoints import Killed
from tests.jobs.support import notes
from tests.support import memory, ok, scope_path

LEFT_OUT = "erased_scopes", "erased_artifacts", "revoked_keys"


@pytest.fixture(autouse=True)
def without_waiting(monkeypatch):
    monkeypatch.setattr(purge, "LOG_DELAY_SECONDS", 0)


def export(bench, name="export", **changes):
    bench.command("export", "--all", "--out", file := bench.folder / f"{name}.jsonl", **changes)
    return file


def held(bench, **changes):
    """Each scope's ids, and each key's state and scopes, as a new server has them."""
    api = bench.server(**changes)
    scopes = {
        scope["scope_id"]: [
            own["artifact_id"]
            for own in api.pages(f"{scope_path(scope['scope_id'])}/artifacts/atomic-memory")[0]
        ]
        for scope in api.pages("/v1/scopes")[0]
    }
    return scopes, [(key["state"], key["scopes"]) for key in api.pages("/v1/keys")[0]]


def lose(bench, *tables, data=None):
    for table in tables:
        shutil.rmtree(Path(data or bench.settings["data"], f"{table}.lance"))


def damage_newest_version(table):
    Path(table.storage.uri, manifest(table.latest().version)).write_bytes(b"")


def fill(bench):
    for scope in ("kept", "gone"):
        bench.api.batch(scope, memory("a", "apples"), memory("secret", "apples"))
    return [ok(bench.api.post("keys", scopes=scopes), 201)["id"] for scopes in (["kept"], ["gone", "kept"])]


def erase_and_revoke(bench, keys):
    delete(bench.api, "kept", "secret")
    delete(bench.api, "gone")
    assert bench.api.http.delete(f"/v1/keys/{keys[0]}").status_code == 204


BEFORE = (
    {"gone": ["a", "secret"], "kept": ["a", "secret"]},
    [("active", ["kept"]), ("active", ["gone", "kept"])],
)
AFTER = {"kept": ["a"]}, [("revoked", ["kept"]), ("active", ["kept"])]


@pytest.fixture
def old(bench):
    """An export from before an artifact and a scope were erased, and a key was revoked."""
    keys = fill(bench)
    file = export(bench, "old")
    erase_and_revoke(bench, keys)
    return file


@pytest.fixture
def as_the_first_release(monkeypatch):
    """Erases and revokes with no tombstone and no second copy, until the test undoes it."""
    rows = RowBuilder.rows

    def without_tombstone(self, draft):
        return [row | {"state": None} if row["entry"] == "erasure" else row for row in rows(self, draft)]

    with monkeypatch.context() as patch:
        patch.setattr(RowBuilder, "rows", without_tombstone)
        patch.setattr(TombstoneTable, "add", lambda *_: None)
        yield patch


def test_a_restore_leaves_out_what_was_erased_and_says_so(anywhere):
    bench = anywhere
    keys, file = fill(bench), export(bench)
    erase_and_revoke(bench, keys)
    assert "left out 1 erased scope, left out 1 erased artifact" in bench.try_command("restore", file).stdout
    assert held(bench) == AFTER


def test_it_survives_the_loss_of_each_table_in_turn_and_leaves_only_hashes(bench, old):
    bench.command("compact")
    for tables in (["tombstones", "revocations"], ["shard-0000", "shard-0001", "keys"]) * 2:
        lose(bench, *tables)
        done = bench.command("restore", old)
        assert held(bench) == AFTER
    assert [done[name] for name in LEFT_OUT] == [1, 1, 1]
    assert bench.traces_of("secret") | bench.traces_of("gone") == set()


@pytest.mark.parametrize("source", ["store", "export"])
@pytest.mark.parametrize("afterwards", [False, True], ids=["at-once", "afterwards"])
def test_a_new_store_with_other_shards_learns_the_erasures_of_the_old(bench, old, source, afterwards):
    source = bench.settings["data"] if source == "store" else export(bench, "new")
    there = {"data": str(bench.folder / "there"), "shards": 3}
    if afterwards:
        bench.command("restore", old, **there)
        assert held(bench, **there) == BEFORE
    done = bench.command("restore", old, "--erasures-from", source, **there)
    assert (held(bench, **there), done["erasures_applied"]) == (AFTER, 2 * afterwards)
    lose(bench, "shard-0000", "shard-0001", "shard-0002", "keys", data=there["data"])
    bench.command("restore", old, **there)
    assert held(bench, **there) == AFTER


def test_tombstones_travel_in_exports_and_erase_nothing_unasked(bench, old):
    new = export(bench, "new")
    assert not any(word in new.read_text() for word in ("secret", "gone"))
    first, second = ({"data": str(bench.folder / name)} for name in ("first", "second"))
    for file in (new, old):
        bench.command("restore", file, **first)
    assert held(bench, **first) == AFTER

    bench.command("restore", old, **second)
    result = bench.try_command("restore", new, **second)
    assert (result.exit_code, result.stderr.count("--erasures-from")) == (1, 2)
    assert held(bench, **second)[0] == BEFORE[0]


def test_what_is_made_again_restores_from_a_later_export_and_not_from_an_earlier(bench, old):
    bench.api.batch("kept", memory("secret", "pears"))
    bench.api.batch("gone", memory("b", "pears"))
    new = export(bench, "new")
    assert bench.command("restore", old)["erased_scopes"] == 1
    for file, scopes in ((new, {"gone": ["b"], "kept": ["a", "secret"]}), (old, AFTER[0])):
        lose(bench, "shard-0000", "shard-0001")
        bench.command("restore", file)
        assert held(bench)[0] == scopes


def test_an_unrelated_scope_of_an_erased_ones_id_restores(bench, old):
    other = {"data": str(bench.folder / "other")}
    bench.server(**other).batch("gone", memory("b", "pears"))
    assert bench.command("restore", export(bench, "other", **other))["scopes"] == 1
    bench.command("compact")
    assert bench.api.ids("gone", "pears") == ["b"]


@pytest.mark.parametrize("artifact_id", ["b", None])
def test_a_scope_that_its_restore_renumbered_learns_later_erasures(bench, old, artifact_id):
    other = {"data": str(bench.folder / "other")}
    (api := bench.server(**other)).batch("gone", memory("b", "pears"))
    bench.command("restore", file := export(bench, "other", **other))
    delete(api, "gone", artifact_id)
    applied = [
        bench.command("restore", file, "--erasures-from", other["data"])["erasures_applied"] for _ in "12"
    ]
    assert (applied, held(bench)[0].get("gone")) == ([1, 0], [] if artifact_id else None)


def test_including_erased_undoes_a_mistake_for_good_but_gives_no_key_anything_back(bench, old):
    done = bench.command("restore", old, "--including-erased", "--scope", "gone")
    assert (done["scopes"], done["keys"], held(bench)[0]) == (1, 0, {"gone": ["a", "secret"], "kept": ["a"]})
    assert [bench.command("restore", old, "--including-erased")["artifacts_brought_back"] for _ in "12"] == [
        1,
        0,
    ]
    bench.command("compact")
    assert held(bench) == (BEFORE[0], AFTER[1])
    assert sorted(bench.api.ids("kept", "apples", mode="vector")) == ["a", "secret"]
    new = export(bench, "new")
    lose(bench, "shard-0000", "shard-0001", "keys")
    bench.command("restore", new)
    assert held(bench) == (BEFORE[0], AFTER[1])
    assert "holds no scope 'never'" in bench.try_command("restore", old, "--scope", "never").stderr


@pytest.mark.parametrize("second_copy", [True, False], ids=["now", "by-the-first-release"])
def test_repairing_the_keys_table_revives_no_key(bench, monkeypatch, second_copy):
    keys = fill(bench)
    for change in (f"/v1/keys/{keys[0]}", scope_path("gone")):
        with monkeypatch.context() as patch:
            if not second_copy:
                patch.setattr(TombstoneTable, "add", lambda *_: None)
            assert bench.server().http.delete(change).status_code == 204
        damage_newest_version(Store(bench.settings["data"]).keys)
        assert bench.command("compact")["damaged_versions_removed"] == 1
    assert held(bench)[1] == AFTER[1]


def test_a_key_stays_revoked_though_the_repair_is_stopped_halfway(bench):
    bench.command("keys", "revoke", fill(bench)[0])
    keys = Store(bench.settings["data"]).keys
    Path(keys.storage.uri, manifest(keys.latest().version)).unlink()
    assert held(bench)[1][0] == ("revoked", ["kept"])


@pytest.mark.parametrize("artifact_id", ["secret", None])
def test_repairing_a_shard_does_not_undo_the_erasure_in_its_lost_commit(bench, artifact_id):
    bench.api.batch("s", memory("a", "apples"), memory("secret", "zq7x"))
    delete(bench.api, "s", artifact_id)
    damage_newest_version(Store(bench.settings["data"]).shard_of("s"))
    assert bench.server().try_search("s", "zq7x").status_code == 503
    assert len(bench.server().pages("/v1/scopes")[0]) == bool(artifact_id)
    assert bench.try_command("export", "--all", "--out", file := bench.folder / "all").exit_code == 1
    assert "zq7x" not in file.read_text()
    bench.command("compact")
    assert (held(bench)[0], bench.traces_of("zq7x")) == ({"s": ["a"]} if artifact_id else {}, set())


@pytest.mark.parametrize("by", ["compact", "upkeep"])
def test_a_lost_erasure_is_made_again_though_compact_stops_after_the_repair(bench, failpoints, by):
    bench.api.batch("s", memory("a", "apples"), memory("secret", "zq7x"))
    delete(bench.api, "s", "secret")
    damage_newest_version(Store(bench.settings["data"]).shard_of("s"))
    if by == "compact":
        failpoints.fail("compact.after_repair")
        with pytest.raises(Killed):
            bench.job(compact.compact, (), ())
    else:
        (keeper := Upkeep(Store(bench.settings["data"]), Settings(**bench.settings))).run_round()
        repair(Store(bench.settings["data"]).shard_of("s"))
        keeper.run_round()
    assert held(bench)[0] == {"s": ["a"]}


def test_upkeep_copies_what_reached_one_table_alone(bench, as_the_first_release):
    keys, file = fill(bench), export(bench)
    erase_and_revoke(bench, keys)
    as_the_first_release.undo()
    bench.upkeep()
    lose(bench, "shard-0000", "shard-0001", "keys")
    bench.command("restore", file)
    assert held(bench) == AFTER


def test_an_erase_that_was_killed_between_the_copies_makes_the_second_when_it_is_run_again(
    bench, monkeypatch
):
    fill(bench)
    file = export(bench)
    with monkeypatch.context() as patch:
        patch.setattr(TombstoneTable, "add", lambda *_: None)
        delete(bench.api, "gone")
    bench.command("erase", "--scope", "gone", "--yes")
    lose(bench, "shard-0000", "shard-0001")
    assert bench.command("restore", file)["erased_scopes"] == 1


def test_a_garbled_second_copy_is_named_and_made_again(bench, old):
    for file in (bench.folder / "store/tombstones.lance/data").iterdir():
        file.write_bytes(b"garbled")
    assert list(bench.command("status")["problems"]) == ["tombstones"]
    bench.command("compact")
    lose(bench, "shard-0000", "shard-0001")
    bench.command("restore", old)
    assert held(bench) == AFTER


def test_erasures_that_the_first_release_purged_are_learned_and_its_export_restores(
    bench, as_the_first_release
):
    keys, file = fill(bench), export(bench)
    erase_and_revoke(bench, keys)
    without_names = purge._without_names

    def without_tombstones(selects, rows):
        rows = without_names(selects, rows)
        states = [None if row["entry"] == "erasure" else row["state"] for row in rows.to_pylist()]
        return rows.set_column(
            rows.column_names.index("state"), rows.field("state"), pa.array(states, pa.string())
        )

    as_the_first_release.setattr(purge, "_without_names", without_tombstones)
    store = Store(bench.settings["data"])
    assert purge.purge(store, store.shards(), bench.api.engine.settings) == 2
    as_the_first_release.undo()
    rewrite(file, lambda line: line | {"version": 1} if line["type"] == "header" else line)

    there = {"data": str(bench.folder / "there")}
    bench.command("restore", file, "--erasures-from", bench.settings["data"], **there)
    assert held(bench, **there) == AFTER
    assert bench.command("restore", file)["erased_scopes"] == 1
    lose(bench, store.shard_of("kept").name)
    result = bench.try_command("restore", file)
    assert (result.exit_code, "may be back" in result.stderr) == (1, True)


def rewrite(file, change):
    lines = [json.dumps(change(json.loads(line))) + "\n" for line in file.read_text().splitlines()[:-1]]
    end = {"type": "end", "sha256": hashlib.sha256("".join(lines).encode()).hexdigest()}
    file.write_text("".join(lines) + json.dumps(end) + "\n")


def test_a_huge_scopes_erasures_survive_the_loss_of_its_table(bench):
    bench.settings["huge_scope_rows"] = 20
    bench.api.batch("huge", *notes(30))
    bench.command("compact")
    file, (table,) = export(bench), bench.tables("scope-")
    for artifact_id, count in (("m1", 29), (None, 0)):
        delete(bench.server(), "huge", artifact_id)
        lose(bench, table)
        bench.command("restore", file)
        assert len(held(bench)[0].get("huge", ())) == count
    bench.command("compact")
    assert bench.tables("vectors-") == []


def test_many_erasures_leave_few_files(bench):
    bench.api.batch("s", *notes(70), embed=False)
    for number in range(70):
        delete(bench.api, "s", f"m{number}")
    copy = bench.api.engine.store.tombstones
    assert (len(copy.read()[0]), len(copy.latest().fragment_ids()) < 32) == (70, True)


@pytest.mark.parametrize("lost", ["shard", "keys"])
def test_an_export_has_all_that_can_be_read_and_names_the_rest(bench, lost):
    by_shard = {bench.api.engine.store.shard_of(f"s{n}").name: f"s{n}" for n in range(20)}
    for scope in by_shard.values():
        bench.api.batch(scope, memory("a", "apples"))
    lose(bench, table := "shard-0000" if lost == "shard" else "keys")
    there = bench.folder / "there"
    for command in (
        ("export", "--all", "--out", bench.folder / "all"),
        ("restore", bench.folder / "all", "--data", there),
    ):
        result = bench.try_command(*command)
        assert (result.exit_code, f"'{table}'" in result.stderr) == (1, True)
    assert set(held(bench, data=str(there))[0]) == {
        scope for name, scope in by_shard.items() if name != table
    }


def test_an_export_needs_no_hard_link_and_writes_nothing_to_the_store(bench, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(95, "Operation not supported")

    bench.api.batch("s", memory("a", "apples"))
    files = bench.files()
    monkeypatch.setattr(os, "link", unsupported)
    (folder := bench.folder / "out").mkdir()
    bench.command("export", "--all", "--out", folder / "all")
    assert (bench.files(), [file.name for file in folder.iterdir()]) == (files, ["all"])


def test_a_full_disk_under_the_export_is_not_blamed_on_a_shard(bench, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    bench.api.batch("s", memory("a", "apples"))
    monkeypatch.setattr("jobs.archive.export.line_of", full)
    (folder := bench.folder / "out").mkdir()
    result = bench.try_command("export", "--all", "--out", folder / "all")
    assert ("cannot write the file of --out: No space" in result.stderr, list(folder.iterdir())) == (True, [])
