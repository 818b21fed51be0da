"""Why a store takes no writes, where its owner can do something about it."""

import errno
import math
import re
import time
from collections.abc import Callable
from typing import NamedTuple

PROBE_SECONDS = 1.0


class WriteFailure(NamedTuple):
    cause: str
    reason: str


DISK_FULL = WriteFailure("disk_full", "the disk is full")
OVER_QUOTA = WriteFailure("over_quota", "the storage quota is used up")
READ_ONLY = WriteFailure("read_only", "the file system is read-only")
NO_PERMISSION = WriteFailure("no_permission", "permission is denied")
UNAVAILABLE = WriteFailure("unavailable", "it cannot be reached")

BY_ERRNO = {
    errno.ENOSPC: DISK_FULL,
    errno.EDQUOT: OVER_QUOTA,
    errno.EROFS: READ_ONLY,
    errno.EACCES: NO_PERMISSION,
    errno.EPERM: NO_PERMISSION,
}
# Lance passes on only text. Ceph answers 403 to a used-up quota, so the order matters.
BY_S3_ANSWER = {
    r"QuotaExceeded": OVER_QUOTA,
    r"507 Insufficient Storage": DISK_FULL,
    r"403 Forbidden": NO_PERMISSION,
}


def failure_behind(error: BaseException) -> WriteFailure:
    text = str(error)
    match = re.search(r"\(os error (\d+)\)", text)
    if number := int(match[1]) if match else getattr(error, "errno", 0):
        return BY_ERRNO.get(number, UNAVAILABLE)
    return next((failure for answer, failure in BY_S3_ANSWER.items() if re.search(answer, text)), UNAVAILABLE)


class WriteProbe:
    """Whether a store takes writes. While nothing is refused, an answer stands for that many seconds."""

    def __init__(self, write: Callable[[], None], seconds: float = 0) -> None:
        self._write = write
        self._seconds = seconds
        self._failure: WriteFailure | None = None
        self._is_in_doubt = False
        self._probed_at = -math.inf

    def failure(self) -> WriteFailure | None:
        seconds = 0 if self._failure or self._is_in_doubt else self._seconds
        if time.monotonic() >= self._probed_at + max(seconds, PROBE_SECONDS):
            self._is_in_doubt = False
            try:
                self._write()
                self._failure = None
            except OSError as error:
                self._failure = failure_behind(error)
            self._probed_at = time.monotonic()
        return self._failure

    def doubt(self) -> None:
        self._is_in_doubt = True
