"""A clock for the product that the test can put forward."""

import time
from datetime import UTC, datetime, timedelta

from schemas.fields import format_time, microseconds

START = datetime(2025, 3, 1, 18, tzinfo=UTC)
"""In the past, so that code which reads the real clock finds too much expired."""
HOUR = 3600


def later(moment, hours):
    return format_time(datetime.fromisoformat(moment) + timedelta(hours=hours))


def rounded(moment):
    """Down to ten minutes, which is longer than a store lives. That is how the model knows a time."""
    return moment and f"{moment[:15]}0:00Z"


class Clock:
    """It also runs by itself, since a purge tells erasures apart by their times."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.hours, self._started = 0, time.monotonic()

    def _now(self):
        return START + timedelta(hours=self.hours, seconds=time.monotonic() - self._started)

    def functions(self):
        """In place of those of `schemas.fields`."""
        return {
            "current_time": lambda: format_time(self._now()),
            "clock": lambda: microseconds(format_time(self._now())),
        }
