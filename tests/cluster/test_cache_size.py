"""`cache_size` bounds what is really allocated, whatever the scopes hold."""

import asyncio
import gc
import random
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import lance
import pyarrow as pa
import pytest

from benchmarks.odd_scopes import KINDS, odd_records
from cluster.catalog.catalog import Catalog
from cluster.catalog.catalogs import Catalogs
from cluster.channels.base import ChannelRequest
from cluster.channels.lexical import LexicalChannels
from cluster.channels.loading import IndexKey
from cluster.channels.warm import IndexVersion
from cluster.concurrency.allocator import RECLAIMER
from cluster.concurrency.cache import Cache
from cluster.search.memory_response import memory_view
from retrieval.analysis.standard import StandardAnalyzer
from retrieval.query import ChannelQuery
from schemas.families import ATOMIC
from tests.support import memory, ok, refusal

REACHES = [((-1, weight), (-2, 0.25), (1, 0.25), (2, 0.125)) for weight in (0.3, 0.4, 0.5)]


def question(seq, reach=(), scope="s"):
    query = ChannelQuery("text", depth=999, lexical_neighbours=reach)
    return ChannelRequest(IndexVersion(IndexKey(scope, "", ATOMIC.name, "standard-2"), seq), query)


@contextmanager
def allocations():
    """What Python, NumPy and Arrow still hold of what was allocated within, and the most that the first two held."""
    measured, arrow = SimpleNamespace(), pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        yield measured
        gc.collect()
        held, measured.peak = tracemalloc.get_traced_memory()
        measured.held = held + pa.total_allocated_bytes() - arrow
    finally:
        tracemalloc.stop()


def searched(store, *questions, cache_bytes=2**30):
    channels = LexicalChannels(store, cache_bytes)
    for outcome in asyncio.run(channels.search(list(questions))):
        assert not isinstance(outcome, Exception), outcome
    return channels


@pytest.mark.parametrize("kind", KINDS)
def test_the_counted_size_of_an_odd_scope_covers_its_allocations(api, kind):
    api.batch("s", *odd_records(kind, 30 if kind in ("220 UUIDs", "64 KB of metadata") else 300))
    store, questions = api.engine.store, [question(1, reach) for reach in REACHES]
    searched(store, *questions)  # everything that is loaded once
    with allocations() as lexical:
        channels = searched(store, *questions)
    assert 0.95 * lexical.held - 20_000 < channels.indexes.cache.nbytes < 1.5 * lexical.held

    catalogs = Catalogs(store, api.engine.settings)
    with allocations() as fusion:
        heads = asyncio.run(catalogs.existing("s")).heads
        for head in heads.fetch(ATOMIC.name, heads.ids(ATOMIC.name)).values():
            head.status(), head.view(memory_view)
    assert 0.95 * fusion.held - 20_000 < catalogs.cache.nbytes < 1.5 * fusion.held


def test_a_large_description_is_counted(api):
    references = [{"kind": "link", "value": f"{number:02000}"} for number in range(256)]
    body = {"title": "T", "summary": "S", "idempotency_key": "k", "external_references": references}
    ok(api.http.get(f"/v1/scopes/{ok(api.http.post('/v1/scopes', json=body), 201)['scope_id']}"))
    assert api.engine.catalogs.cache.nbytes > 256 * 2000


def test_a_load_takes_little_beside_its_result(api):
    text = " ".join("bcdefghjkl" * 400)
    api.batch("s", *(memory(f"m{number}", text) for number in range(500)))
    with allocations() as load:
        searched(api.engine.store, question(1))
    assert load.peak < 20 * 2**20  # its two million tokens take 16 MB in each array that holds them all


def test_large_rows_are_read_in_pieces_and_replaced_ones_not_at_all(open_api, monkeypatch, failpoints):
    writer, draw = open_api(), random.Random(0)
    for _ in range(3):
        writer.batch("s", *(memory(f"m{n}", f"text {draw.randbytes(1000).hex()}") for n in range(100)))
    expected = writer.search("s", "text", include_scores=True)
    reads = failpoints.record("log.after_take")
    monkeypatch.setattr("cluster.store.scope_log.READ_BYTES", 50_000)
    assert open_api().search("s", "text", include_scores=True) == expected
    sizes = [rows.nbytes for (rows,) in reads if {"body", "tokens"} & set(rows.column_names)]
    assert max(sizes) < 90_000
    assert 400_000 < sum(sizes) < 800_000  # the replaced rows would triple it


def test_an_evicted_index_is_freed_without_the_collector(api):
    for scope in "st":
        api.batch(scope, memory("a", "text"))
    channels = LexicalChannels(api.engine.store, 1)

    async def first_index():
        index = weakref.ref(await channels.indexes.load(question(1).version))
        for scope in "st":
            await channels.search([question(1, REACHES[0], scope)])
        return index

    gc.disable()
    try:
        assert asyncio.run(first_index())() is None
    finally:
        gc.enable()


def test_evicted_scopes_that_only_a_cycle_holds_are_collected():
    cache, cycle = Cache(1), [Catalog("s", None)]
    cycle.append(cycle)
    catalog = weakref.ref(cycle[0])
    cache.put("a", cycle[0], 2**40)
    cache.put("b", Catalog("t", None), 0)
    gc.disable()
    try:
        del cycle
        RECLAIMER.collect_beyond(2**41)
        assert catalog() is not None
        RECLAIMER.collect_beyond(2**39)
        assert catalog() is None
    finally:
        gc.enable()


def test_loads_make_room_as_they_grow_and_large_ones_take_turns():
    cache, order = Cache(1_000_000), []
    for key in "ab":
        cache.put(key, key, 400_000)

    def load(name, nbytes):
        with cache.reserving() as reserve:
            reserve(nbytes)
            order.append(name)

    with ThreadPoolExecutor(2) as threads:
        with cache.reserving() as reserve:
            reserve(400_000)
            assert (cache.peek("a"), cache.peek("b")) == (None, "b")
            large = threads.submit(load, "large", 400_000)
            threads.submit(load, "small", 10_000).result(60)
            reserve(2_000_000)
            order.append("oldest")
        large.result(60)
    assert order == ["small", "oldest", "large"]


@pytest.mark.parametrize("cache_size", [1, 60_000])
def test_missing_and_erased_scopes_evict_nothing(open_api, monkeypatch, cache_size):
    api = open_api(cache_size=cache_size, shards=1)
    api.batch("erased", memory("a", "text"))
    assert api.http.delete("/v1/scopes/erased").is_success
    api.batch("s", memory("a", "text"))
    api.search("s", "text")
    for scope in ("erased", *(f"missing{number}" for number in range(30))):
        assert refusal(api.try_search(scope, "text"))[1] == "scope_not_found"
    monkeypatch.delattr(lance.LanceDataset, "_take_rows")
    assert api.ids("s", "text") == ["a"]


def test_a_costly_extension_leaves_the_event_loop_and_searches_wait_for_it(api, failpoints):
    api.batch("s", memory("a", "text"))
    api.batch("s", memory("b", "text"))
    channels = searched(api.engine.store, question(2))
    api.batch("s", memory("c", "text"))
    threads, started, may_end = [], threading.Event(), threading.Event()

    def held_up():
        threads.append(threading.current_thread())
        if threads[-1] is not threading.main_thread():
            started.set()
            assert may_end.wait(60)

    async def ids(seq):
        (result,) = await channels.search([question(seq)])
        return sorted(result.rankings["text"].artifact_ids)

    async def during_the_extension():
        newer = asyncio.create_task(ids(4))
        assert await asyncio.to_thread(started.wait, 20)
        older = asyncio.create_task(ids(2))
        await asyncio.sleep(0)
        may_end.set()
        return await older, await newer

    failpoints.on("index.before_extend", held_up)
    assert asyncio.run(ids(3)) == ["a", "b", "c"]
    assert threads == [threading.main_thread()]
    api.batch("s", *(memory(id_, "text " * 1600) for id_ in "def"))
    assert asyncio.run(during_the_extension()) == (["a", "b"], list("abcdef"))


def test_an_analyzer_remembers_a_bounded_amount():
    analyzer, draw = StandardAnalyzer("standard-2"), random.Random(0)
    with allocations() as memo:
        for _ in range(3000):
            analyzer.query(";".join(draw.choices("bcefghjklnpqruvwxz", k=12)))
    assert memo.peak < 8 * 2**20
