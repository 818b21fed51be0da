"""On the path of processes under libfaketime 0.9.10, which fails `time.sleep` if it spares the monotonic clock."""

import select
import time


def _sleep(seconds):
    select.select([], [], [], seconds)


time.sleep = _sleep
