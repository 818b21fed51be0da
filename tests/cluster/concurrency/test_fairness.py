import asyncio
import os
import threading

import pytest

from cluster.concurrency.fair_semaphore import FairSemaphore
from cluster.concurrency.processes import FairProcesses
from cluster.concurrency.threads import FairThreads


def test_waiting_scopes_are_served_in_rotation():
    async def run():
        turns, order = FairSemaphore(1, lambda: 1), []

        async def work(scope):
            async with turns.turn(scope):
                await asyncio.sleep(0)
                order.append(scope)

        await asyncio.gather(*map(work, "aaaabbc"))
        return "".join(order)

    assert asyncio.run(run()) == "abcabaa"


@pytest.mark.parametrize("is_granted_meanwhile", [False, True])
def test_a_waiter_that_leaves_takes_no_turn_along(is_granted_meanwhile):
    async def run():
        turns = FairSemaphore(1, lambda: 1)
        await turns.acquire("a")
        leaving = asyncio.create_task(turns.acquire("b"))
        await asyncio.sleep(0)
        leaving.cancel()
        if not is_granted_meanwhile:
            await asyncio.wait([leaving])
        turns.release("a")
        await asyncio.wait_for(turns.acquire("c"), 20)
        assert leaving.cancelled()

    asyncio.run(run())


def test_a_thread_whose_caller_left_still_counts_for_its_scope():
    async def run():
        threads, began, may_end = FairThreads("test", 2, 1), threading.Event(), threading.Event()
        left = asyncio.create_task(threads.run("a", lambda: began.set() or may_end.wait()))
        await asyncio.to_thread(began.wait)
        left.cancel()
        second = asyncio.create_task(threads.run("a", may_end.is_set))
        assert await threads.run("b", int, "7") == 7
        may_end.set()
        assert await second

    asyncio.run(run())


def test_a_worker_process_that_dies_is_replaced():
    async def run():
        processes = FairProcesses("test", 1)
        first = await processes.run("a", os.getpid)
        assert first == await processes.run("b", os.getpid) != os.getpid()
        with pytest.raises(EOFError):
            await processes.run("a", os._exit, 1)
        assert await processes.run("a", os.getpid) != first

    asyncio.run(run())
