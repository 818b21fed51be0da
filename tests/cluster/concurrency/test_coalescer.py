import asyncio

from cluster.concurrency.coalescer import Coalescer


def test_waiters_share_a_call_that_survives_one_leaving():
    calls = []

    async def run():
        release = asyncio.Event()

        async def call(numbers):
            calls.append(numbers)
            await release.wait()
            return [ValueError(number) if number == 3 else -number for number in numbers]

        coalescer = Coalescer(call, lanes=1)
        first = coalescer.submit(1)
        await asyncio.sleep(0)
        leaving, failing, last = map(coalescer.submit, (2, 3, 4))
        leaving.cancel()
        release.set()
        return await asyncio.gather(first, failing, last, return_exceptions=True)

    first, failing, last = asyncio.run(run())
    assert calls == [[1], [2, 3, 4]]
    assert (first, type(failing), last) == (-1, ValueError, -4)


def test_waiters_are_spread_evenly_over_the_lanes():
    sizes = []

    async def run():
        async def call(numbers):
            sizes.append(len(numbers))
            await asyncio.sleep(0)
            return numbers

        return await asyncio.gather(*map(Coalescer(call, lanes=2).submit, range(9)))

    assert (asyncio.run(run()), sizes) == (list(range(9)), [5, 4])


def test_a_failed_call_frees_its_lane():
    async def run():
        async def call(numbers):
            return [1 / number for number in numbers]

        coalescer = Coalescer(call, lanes=1)
        return [(await asyncio.gather(coalescer.submit(n), return_exceptions=True))[0] for n in (0, 2)]

    failure, result = asyncio.run(run())
    assert (type(failure), result) == (ZeroDivisionError, 0.5)


def test_items_join_a_group_while_it_waits_for_a_shared_slot():
    calls = []

    async def run():
        async def call(numbers):
            calls.append(numbers)
            return numbers

        slots = asyncio.Semaphore(1)
        coalescer = Coalescer(call, lanes=1, shared_slots=slots)
        async with slots:
            early = coalescer.submit(1)
            await asyncio.sleep(0)
            late = coalescer.submit(2)
        return await asyncio.gather(early, late)

    assert (asyncio.run(run()), calls) == ([1, 2], [[1, 2]])
