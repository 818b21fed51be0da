"""The two failures of a model that a job outlasts: a text that it will not take, and being busy.

Both are told by an error's details, so that they are still known after a trip over HTTP.
"""

import logging
import math
import time
from contextvars import ContextVar

from schemas.errors import ScopefuseError

logger = logging.getLogger(__name__)

IN_A_JOB = ContextVar("in_a_job", default=False)
"""No client waits for a job, so its calls wait for a busy endpoint."""

MAX_PAUSE_SECONDS = 300  # so that one wrong date cannot switch a model off for good
FIRST_PAUSE_SECONDS = 1.0
LONGEST_GUESS_SECONDS = 60  # most allowances are by the minute
PATIENCE_SECONDS = 30 * 60


def bad_text(message: str) -> ScopefuseError:
    return ScopefuseError("internal_error", message, {"cause": "text"})


def is_bad_text(error: BaseException) -> bool:
    return isinstance(error, ScopefuseError) and (error.details or {}).get("cause") == "text"


def busy(message: str, seconds: float) -> ScopefuseError:
    details = {"cause": "busy", "retry_after": math.ceil(max(seconds, 0))}
    return ScopefuseError("inference_unavailable", message, details)


def is_busy(error: ScopefuseError) -> bool:
    return (error.details or {}).get("cause") == "busy"


class Pause:
    """A job's wait for something busy, shared by the calls that are under way."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._until = 0.0

    def after(self, failure: ScopefuseError, asked: float) -> float:
        """The seconds to wait. Says so once for each wait, and gives up when nothing has passed for long."""
        now = time.monotonic()
        if self._since is None:
            self._since = now
        waited = now - self._since
        if waited > PATIENCE_SECONDS:
            message = f"{failure}, and has for {waited / 60:.0f} minutes; run the command again to go on"
            raise ScopefuseError(failure.code, message)
        if now >= self._until:
            seconds = max(asked, FIRST_PAUSE_SECONDS, min(waited, LONGEST_GUESS_SECONDS))
            self._until = now + seconds
            logger.warning("note: %s; waiting %.0f s", failure, seconds)
        return max(asked, self._until - now)

    def end(self) -> None:
        self._since = None
