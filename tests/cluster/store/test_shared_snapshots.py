import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from cluster.store import LostRace, Store
from schemas.storage import tables


def test_a_lost_race_does_not_disturb_the_threads_that_read_the_table(tmp_path):
    table, done = Store(str(tmp_path), 1).keys, threading.Event()
    rows = pa.Table.from_pylist([{"key_id": "k", "seq": 1}], tables.KEYS)
    stale = table.latest()
    shared = table.append(rows, stale)

    def read():
        while not done.wait(0.0001):
            assert shared.version == stale.version + 1

    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(read)
        try:
            for _ in range(30):
                with pytest.raises(LostRace):
                    table.append(rows, stale)
        finally:
            done.set()
        reading.result()
