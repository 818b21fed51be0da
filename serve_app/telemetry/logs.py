"""The replicas' log: a JSON object on each line, with no user's text."""

import json
import logging
import os
import pickle
import shutil
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from schemas.errors import ScopefuseError, SetupError
from schemas.fields import format_time

REQUEST_ID: ContextVar[str | None] = ContextVar("request_id", default=None)
MAX_FRAMES = 12
REMOTE_CHAIN = "chain_in_another_replica"


class JsonLines(logging.Formatter):
    def __init__(self, deployment: str) -> None:
        super().__init__()
        self._deployment = deployment

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "deployment": self._deployment,
            "request_id": REQUEST_ID.get(),
            "message": record.getMessage(),
        }
        error = record.exc_info and record.exc_info[1]
        return json.dumps(line | {"errors": list(_chain(error))} if error else line)


def _chain(error: BaseException | None) -> Iterator[dict[str, object]]:
    """An error and its causes. Only our messages and the store's are kept: another could quote a user's text."""
    is_store_error = False
    while error is not None:
        frames = traceback.extract_tb(error.__traceback__)[-MAX_FRAMES:]
        is_safe = is_store_error or isinstance(error, ScopefuseError | SetupError)
        yield {
            "type": type(error).__name__,
            "message": str(error)[:500] if is_safe else None,
            "at": [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames],
        }
        yield from getattr(error, REMOTE_CHAIN, ())
        is_store_error = isinstance(error, ScopefuseError) and error.code == "store_unavailable"
        error = error.__cause__


def portable(error: Exception, deployment: str) -> Exception:
    """A copy for another replica to log. Pickling drops the traceback and the cause, and fails on some types."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__} in the {deployment} deployment")
    if error.__traceback__ or error.__cause__:
        vars(copy)[REMOTE_CHAIN] = [link | {"deployment": deployment} for link in _chain(error)]
    return copy


def log_as_json(deployment: str, file: str | None) -> None:
    handler = logging.FileHandler(file) if file else logging.StreamHandler()
    handler.setFormatter(JsonLines(deployment))
    logger = logging.getLogger("scopefuse")
    logger.handlers, logger.propagate = [handler], False


@contextmanager
def pipe_to_stderr() -> Iterator[str]:
    """A path that this machine's other processes can log to."""
    with TemporaryDirectory(prefix="scopefuse-log-") as folder:
        os.mkfifo(path := Path(folder, "log"))

        def copy() -> None:
            # Open for writing too, so that it does not end when a replica does.
            with path.open("rb+", 0) as pipe, open(sys.stderr.fileno(), "wb", 0, closefd=False) as out:
                shutil.copyfileobj(pipe, out)

        threading.Thread(target=copy, daemon=True).start()
        yield str(path)
