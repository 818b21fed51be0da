from cluster.store import BEGINNING, ScopeLog, Store, scope_hash
from cluster.store.moving import dedicate_table
from tests.support import memory


def test_a_reader_skips_other_scopes_commits_but_not_its_own_move(bench):
    api = bench.server(data=(data := str(bench.folder / "one-shard")), shards=1)
    api.batch("s", memory("a", "apples"))
    shard = (store := Store(data)).shard_of("s")
    log = ScopeLog(shard, ["s"])
    cursor = log.changes(BEGINNING).cursor

    api.batch("other", memory("a", "pears"))
    shard.moved()  # as another scope's reader would, this maps the new fragments
    assert log.skip(cursor, end := shard.end()).has_reached(*end)

    dedicate_table(store, scope_hash("s"))
    api.batch("s", memory("b", "plums"))
    assert log.skip(cursor, shard.end()) == cursor
    assert log.changes(cursor).rows["artifact_id"].to_pylist() == ["b"]
