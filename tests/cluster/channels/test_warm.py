import asyncio
import gc
import shutil
import tracemalloc
from datetime import timedelta

import lance
import pytest

from cluster.channels.base import ChannelRequest
from cluster.channels.lexical import LexicalChannels
from cluster.channels.loading import IndexKey
from cluster.channels.warm import IndexVersion
from retrieval.query import ChannelQuery
from schemas.api.artifacts import BatchRequest
from schemas.api.search import SearchRequest
from schemas.families import ATOMIC
from tests.support import memory, new_engine, ok, refusal, skill, topic


def question(seq, query="text"):
    return ChannelRequest(
        IndexVersion(IndexKey("s", "", ATOMIC.name, "standard-2"), seq),
        ChannelQuery(query, depth=9),
    )


@pytest.mark.parametrize("mode", ["text", "vector"])
def test_a_write_is_found_by_the_next_search_of_any_replica(open_api, minilm, mode):
    writer, reader = open_api(minilm), open_api(minilm)
    for number in range(6):
        writer.batch("s", memory(f"m{number}", "apples"), memory("head", f"pears {number}"))
        for api in (reader, writer):
            assert {f"m{n}" for n in range(number + 1)} <= set(api.ids("s", "apples", mode=mode))
            assert api.search("s", "pears", mode=mode)[0]["revision"] == number + 1


def test_max_staleness_delays_only_other_processes_writes(open_api):
    lagging = open_api(max_staleness=3600)
    lagging.batch("s", memory("a", "text"))
    open_api().batch("s", memory("b", "text"))
    assert lagging.ids("s", "text") == ["a"]
    lagging.batch("s", memory("c", "text"))
    assert lagging.ids("s", "text") == ["a", "b", "c"]


def test_compaction_and_cleanup_change_no_answer(open_api, tmp_path):
    writer, reader = open_api(shards=1), open_api()
    for number in range(8):
        writer.batch("s", memory(f"m{number % 5}", "text " * (number + 1)))
        writer.batch("neighbour", memory(f"m{number}", "text"))
        if number == 3:
            reader.search("s", "text")
    expected = writer.search("s", "text", include_scores=True)
    table = lance.dataset(tmp_path / "store/shard-0000.lance")
    table.optimize.compact_files()
    table.cleanup_old_versions(timedelta(0))
    assert len(expected) == 5
    for api in (writer, reader, open_api()):
        assert api.search("s", "text", include_scores=True) == expected
    assert reader.batch("s", memory("m0", "changed")) == [3]


def test_a_pinned_search_sees_nothing_later(api):
    for number in range(1, 4):
        api.batch("s", memory("head", f"text {number}"), memory(f"m{number}", "text"))
    channels = LexicalChannels(api.engine.store, 2**30)

    async def revisions_at(*seqs):
        rankings = [(await channels.search([question(seq)]))[0].rankings["text"] for seq in seqs]
        return [dict(zip(ranking.artifact_ids, ranking.revisions, strict=True)) for ranking in rankings]

    first, second = {"head": 1, "m1": 1}, {"head": 2, "m1": 1, "m2": 1}
    assert asyncio.run(revisions_at(2, 1, 3, 2)) == [second, first, second | {"head": 3, "m3": 1}, second]


def test_a_record_replaced_during_a_search_comes_back_as_it_was_ranked(tmp_path):
    engine = new_engine(tmp_path)

    async def run():
        await engine.batch("s", BatchRequest(artifacts=[memory("a", "old text")]))
        load = engine.lexical.indexes.load

        async def load_after_a_write(*pin):
            await engine.batch("s", BatchRequest(artifacts=[memory("a", "unrelated")]))
            return await load(*pin)

        engine.lexical.indexes.load = load_after_a_write
        return await engine.searcher.search("s", ATOMIC, SearchRequest(query="old"))

    assert [hit.head.artifact().content["text"] for hit in asyncio.run(run()).hits] == ["old text"]


def test_a_write_leaves_its_shard_mates_warm(open_api, monkeypatch):
    api = open_api(shards=1)
    api.batch("quiet", memory("a", "text"))
    api.search("quiet", "text")
    api.batch("busy", memory("a", "text"))
    monkeypatch.delattr(lance.LanceDataset, "scanner")
    assert api.ids("quiet", "text") == ["a"]


def test_a_small_cache_stays_within_its_bound_and_answers_alike(open_api):
    api = open_api(cache_size=100_000)
    for number in range(20):
        api.batch(f"s{number}", memory(f"m{number}", "text"))
    for number in [*range(20), 0]:
        assert api.ids(f"s{number}", "text") == [f"m{number}"]
        assert api.engine.lexical.indexes.cache.nbytes <= 100_000
    assert 1 < len(api.engine.lexical.indexes.cache) < 20


@pytest.mark.parametrize("reach", [(), ((-1, 0.5), (-2, 0.25), (1, 0.25), (2, 0.125))])
def test_the_stated_size_of_an_index_covers_its_real_size(api, reach):
    context = {"thread": "thread", "author": "Ada"}
    texts = (f"text number {n} of w{n % 97} and w{n % 31}" for n in range(1000))
    api.batch("s", *(memory(f"memory-{n:05}", text, context=context) for n, text in enumerate(texts)))
    api.search("s", "text", profile="contextual")  # everything that is loaded once
    channels = LexicalChannels(api.engine.store, 2**30)
    asked = question(1)
    tracemalloc.start()
    asyncio.run(channels.search([asked._replace(query=asked.query._replace(lexical_neighbours=reach))]))
    gc.collect()
    real, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert real < channels.indexes.cache.nbytes < 1.5 * real


def test_retagging_does_not_make_every_later_write_a_rebuild(api):
    def index_after(*artifacts):
        api.batch("s", *artifacts)
        api.search("s", "text")
        ((warm, _),) = api.engine.lexical.indexes.cache._entries.values()
        return warm.index

    indexes = [index_after(*(memory(str(n), "text", tags=[tag]) for n in range(1000))) for tag in "abcde"]
    assert indexes[-1] is not indexes[0]
    assert index_after(memory("new", "text")) is indexes[-1]


def test_a_store_replaced_under_a_reader_is_an_error(open_api, tmp_path):
    reader = open_api(shards=1)
    for id_ in "ab":
        reader.batch("s", memory(id_, "text"))
    shutil.rmtree(tmp_path / "store")
    open_api(shards=1).batch("s", memory("c", "text"))
    assert "replaced" in reader.try_search("s", "text").json()["error"]["message"]


@pytest.fixture
def taken(failpoints):
    """The number of rows in each read of tokens, vectors or bodies."""
    counts = []

    def count(rows):
        if {"tokens", "vectors", "body"} & set(rows.column_names):
            counts.append(len(rows))

    failpoints.on("log.after_take", count)
    return counts


def test_searches_of_a_cold_scope_share_one_read_of_its_rows_alone(open_api, tmp_path, taken):
    api = open_api(shards=1)
    for scope, count in (("before", 90), ("s", 5), ("after", 70), ("s", 7)):
        api.batch(scope, *(memory(f"m{count}-{n}", "text") for n in range(count)))
    lance.dataset(tmp_path / "store/shard-0000.lance").optimize.compact_files()
    engine = new_engine(tmp_path / "store")

    async def run():
        return await asyncio.gather(
            *(engine.searcher.search("s", ATOMIC, SearchRequest(query="text")) for _ in range(20))
        )

    assert {len(answer.hits) for answer in asyncio.run(run())} == {10}
    assert taken == [1 + 5 + 7]


@pytest.mark.parametrize(("sent_bytes", "reads"), [(2**20, 1), (0, 3)])
def test_an_index_that_was_handed_a_cold_scope_follows_its_log(
    open_api, minilm, taken, monkeypatch, sent_bytes, reads
):
    monkeypatch.setattr("cluster.store.scope_log.SENT_BYTES", sent_bytes)
    writer, reader = open_api(minilm), open_api(minilm)
    writer.add("s", *({"id": id_, "text": f"apples {id_}", "kind": id_} for id_ in "abc"))
    taken.clear()
    assert sorted(reader.found("s", "apples", where={"kind": {"$ne": "b"}})) == ["a", "c"]
    assert len(taken) == reads
    ok(writer.try_memories("s", "delete", ids=["a"]))
    writer.add("s", {"id": "d", "text": "apples d"})
    assert sorted(reader.found("s", "apples")) == ["b", "c", "d"]


def test_a_warmed_scope_is_searched_without_a_read(open_api, minilm, taken):
    open_api(minilm).batch("s", memory("a", "text"), topic("b"), skill("c"))
    api = open_api(minilm)
    assert api.http.post("/v1/scopes/s/warm").status_code == 204
    assert len(taken) == 1 + 3 + 2
    assert api.ids("s", "text", mode="hybrid") == ["a"]
    assert api.ids("s", "title", family="topic-memory") == ["b"]
    assert len(taken) == 1 + 3 + 2
    assert refusal(api.http.post("/v1/scopes/other/warm"))[1] == "scope_not_found"


@pytest.mark.parametrize("options", [{}, {"where": {"kind": "note"}}, {"limit": 100}])
def test_the_indexes_are_handed_a_writes_rows(open_api, minilm, taken, options):
    def found():
        return sorted(api.found("s", "apples", fill=True, **options))

    def add(writer, id_):
        writer.add("s", {"id": id_, "text": f"apples {id_}"})

    api, other = open_api(minilm), open_api(minilm)
    add(api, "a")
    assert found() == ["a"]
    taken.clear()
    add(api, "b")
    add(api, "c")
    assert (found(), list(taken)) == (["a", "b", "c"], [])
    # Another process's write leaves a gap before the next, so the log is read, and no row twice.
    add(other, "d")
    add(api, "e")
    assert found() == list("abcde")


def test_the_rows_that_wait_for_an_index_do_not_outlast_an_erasure(open_api):
    api, other = open_api(), open_api()
    for eraser in (api, other):
        ids = api.add("s", "hunter2")
        recent = api.engine.catalogs.recent("s").recent_writes
        assert recent.nbytes
        ok(eraser.try_memories("s", "delete", ids=ids))
        assert (api.memories("s"), recent.nbytes) == ([], 0)
