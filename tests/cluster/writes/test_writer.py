import asyncio
import multiprocessing
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import pytest

from cluster.store import Store, folder
from schemas.api.artifacts import BatchRequest
from schemas.errors import ScopefuseError
from tests.support import memory, new_engine

ROUNDS = 40


def batch(*artifacts):
    return BatchRequest(artifacts=list(artifacts), embed=False)


def test_waiting_writes_share_a_commit_and_fail_alone(tmp_path):
    engine = new_engine(tmp_path, shards=1)

    async def write():
        good = [engine.batch(f"s{n % 2}", batch(memory("same", f"text {n}"))) for n in range(20)]
        bad = engine.batch("s0", batch(memory("twice", "a"), memory("twice", "b")))
        return await asyncio.gather(*good[:10], bad, *good[10:], return_exceptions=True)

    outcomes = asyncio.run(write())
    assert isinstance(outcomes.pop(10), ScopefuseError)
    assert [artifacts[0].revision for artifacts in outcomes] == [n // 2 + 1 for n in range(20)]
    snapshot = engine.store.shards()[0].latest()
    assert snapshot.version <= 3  # at most one commit for each scope
    assert "twice" not in snapshot.to_table()["artifact_id"].to_pylist()


def test_a_write_whose_caller_left_while_it_waited_is_dropped(tmp_path):
    engine = new_engine(tmp_path, shards=1)
    reached, released = threading.Event(), threading.Event()

    def hold(_):
        reached.set()
        released.wait(30)

    async def write():
        first = asyncio.create_task(engine.writer.write("s", hold))
        await asyncio.to_thread(reached.wait, 30)
        requests = (batch(memory(id_, "apples")) for id_ in "ab")
        left, stays = (asyncio.create_task(engine.batch("s", request)) for request in requests)
        await asyncio.sleep(0)
        left.cancel()
        released.set()
        await asyncio.gather(first, stays)
        return list((await engine.catalogs.existing("s")).heads.ids("atomic-memory"))

    assert asyncio.run(write()) == ["b"]


def test_a_write_reads_nothing_when_only_another_scope_of_its_shard_was_written_to(tmp_path, failpoints):
    engine = new_engine(tmp_path, shards=1)

    async def write():
        for scope_id in "st":
            await engine.batch(scope_id, batch(memory("a", "apples")))
        loads = failpoints.record("load.before_read")
        await engine.batch("s", batch(memory("b", "pears")))
        return loads

    assert asyncio.run(write()) == []


def test_a_scope_evicted_after_its_draft_is_not_loaded_in_the_shards_turn(tmp_path, failpoints):
    engine = new_engine(tmp_path, shards=1)

    async def write():
        await engine.batch("s", batch(memory("a", "apples")))
        loads = failpoints.record("load.before_read")
        failpoints.on("write.before_draft", engine.catalogs.cache.discard)
        await engine.batch("s", batch(memory("b", "pears")))
        return loads

    assert asyncio.run(write()) == []


def race(data, name, start, turn_seconds):
    """Create the store, then write batches that each hold a new id and two ids that the rival also writes."""
    folder.TURN_SECONDS = turn_seconds
    start.wait()
    engine = new_engine(data, shards=1)

    async def write():
        revisions = []
        for number in range(ROUNDS):
            ids = (f"{name}{number}", "shared-a", "shared-b")
            artifacts = await engine.batch("s", batch(*(memory(id_, f"{name} {number}") for id_ in ids)))
            revisions.append(artifacts[1].revision)
        return revisions

    start.wait()
    return asyncio.run(write())


def check_a_race(data, turn_seconds):
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(2, spawn) as pool:
        start = manager.Barrier(2, timeout=60)
        left, right = pool.map(race, [data] * 2, ["left", "right"], [start] * 2, [turn_seconds] * 2)
    assert sorted(left + right) == list(range(1, 2 * ROUNDS + 1))

    rows = Store(data).shards()[0].latest().to_table().to_pylist()
    artifacts = [row for row in rows if row["entry"] == "artifact"]
    assert len(rows) - len(artifacts) == 1
    assert Counter(row["seq"] for row in artifacts) == dict.fromkeys(range(1, 2 * ROUNDS + 1), 3)
    assert len({(row["artifact_id"], row["revision"]) for row in artifacts}) == 6 * ROUNDS


with_and_without_turns = pytest.mark.parametrize(
    "turn_seconds", [folder.TURN_SECONDS, 0], ids=["taking-turns", "the-fence-alone"]
)


@with_and_without_turns
def test_two_racing_processes_lose_and_duplicate_nothing(tmp_path, turn_seconds):
    check_a_race(str(tmp_path), turn_seconds)


def test_a_large_batch_gets_its_turn_among_small_ones(open_api, monkeypatch):
    monkeypatch.setattr("cluster.store.table.RACE_SECONDS", 5)
    bulk, trickle = open_api(shards=1), open_api()
    done = threading.Event()

    def keep_writing():
        while not done.is_set():
            trickle.batch("small", memory("a", str(time.monotonic())))

    rival = threading.Thread(target=keep_writing)
    rival.start()
    try:
        assert bulk.batch("large", *(memory(str(n), f"text {n}") for n in range(1000))) == [1] * 1000
    finally:
        done.set()
        rival.join()
