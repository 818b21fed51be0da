"""Results that a job keeps in a file as it goes, for the run that follows a kill."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import orjson

from jobs.runtime.outputs import CannotWrite
from schemas.errors import ScopefuseError

KEY_LENGTH = 32


def checkpoint_key(value: object) -> bytes:
    """Of all that a result depends on."""
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:KEY_LENGTH].encode()


class Checkpoint:
    """Each line is a key and its JSON. The file goes once the job has ended or been refused."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: dict[bytes, tuple[int, int]] = {}
        """Of the earlier runs' values: the offset and the length."""
        self.reused = 0
        """For the job to count what it did not make again."""

    def __enter__(self) -> Self:
        with CannotWrite.on_failure():
            self._file = self._path.open("a+b")
            self._file.seek(offset := 0)
            for line in self._file:
                self._places[line[:KEY_LENGTH]] = offset + KEY_LENGTH, max(0, len(line) - KEY_LENGTH)
                offset += len(line)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with suppress(OSError):
            self._file.close()
        if error is None or (isinstance(error, ScopefuseError) and error.status != 503):
            self._path.unlink(missing_ok=True)

    def get(self, key: bytes) -> Any:
        """None if it is missing, or a kill cut it short."""
        with suppress(KeyError, orjson.JSONDecodeError):
            offset, length = self._places[key]
            return orjson.loads(os.pread(self._file.fileno(), length, offset))
        return None

    def add(self, values: dict[bytes, Any]) -> None:
        # The line break comes first, to end a line that was cut short.
        lines = (b"\n" + key + orjson.dumps(value) for key, value in values.items())
        with CannotWrite.on_failure():
            self._file.writelines(lines)
            self._file.flush()
