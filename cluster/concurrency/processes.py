"""Worker processes, for library calls that hold the GIL too long for a thread.

Not multiprocessing: its workers would import Ray's main module, and it unpickles a result in one long call.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import Any, TypeVar, TypeVarTuple

from cluster.concurrency.threads import FairThreads

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

NICENESS = 10


class FairProcesses:
    """Workers start on first need, and end with this process. A scope has one at a time."""

    def __init__(self, name: str, processes: int) -> None:
        self._threads = FairThreads(name, processes, 1)
        self._idle: LifoQueue[subprocess.Popen[bytes]] = LifoQueue()

    async def run(
        self, scope_id: str, work: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """`work` must have no side effects, and return its errors rather than raise them."""
        result: Result = await self._threads.run(scope_id, self._call, (work, arguments))
        return result

    def _call(self, call: object) -> Any:
        worker = self._worker()
        assert worker.stdin and worker.stdout
        try:
            # Straight through the pipes, where other threads can run between the pickle's frames.
            pickle.dump(call, worker.stdin)
            worker.stdin.flush()
            result = pickle.load(worker.stdout)
        except BaseException:
            worker.kill()
            worker.wait()
            raise
        self._idle.put(worker)
        return result

    def _worker(self) -> subprocess.Popen[bytes]:
        try:
            while (worker := self._idle.get_nowait()).poll() is not None:
                pass
        except Empty:
            pipe, path = subprocess.PIPE, {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            command = [sys.executable, "-P", "-m", __name__]
            # In a session of its own, so that Ctrl-C leaves it to finish the open requests.
            return subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=os.environ | path, start_new_session=True
            )
        return worker


def _work_until_the_pipe_closes() -> None:
    os.nice(NICENESS)
    gc.disable()  # it would walk over a large input again and again
    with suppress(EOFError, BrokenPipeError):
        while True:
            work, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(work(*arguments), sys.stdout.buffer)
            sys.stdout.buffer.flush()
            del arguments
            gc.collect()


if __name__ == "__main__":
    _work_until_the_pipe_closes()
