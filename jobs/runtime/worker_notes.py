"""Bringing a worker's note that it waits for a model to the job's terminal. Import it inside `ray_cluster`.

The newest note lies in Ray's key-value store, since a worker that is busy with a task answers no call.
"""

import logging

import ray
from ray.experimental.internal_kv import _internal_kv_del, _internal_kv_get, _internal_kv_put


class NoteSender(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _internal_kv_put(_key(), record.getMessage(), overwrite=True)


def take_note() -> str | None:
    if not (note := _internal_kv_get(_key())):
        return None
    _internal_kv_del(_key())
    return note.decode()


def _key() -> str:
    return f"scopefuse-note-{ray.get_runtime_context().get_job_id()}"
