"""A small process that kills its parent if that stays stopped, so that Serve replaces it.

A health check cannot tell a stopped replica from a busy one, and so must be patient. The kernel can.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

POLL_SECONDS = 0.5
# Counted in polls, so that a pause of the whole machine or container kills nothing.
STOPPED_POLLS = 6


def kill_me_if_stopped() -> subprocess.Popen[bytes]:
    # By its path, since importing the package would double its memory.
    return subprocess.Popen([sys.executable, "-P", __file__, str(os.getpid())], stdin=subprocess.DEVNULL)


def _watch(parent: psutil.Process) -> None:
    polls = 0
    while os.getppid() == parent.pid:
        polls = polls + 1 if parent.status() == psutil.STATUS_STOPPED else 0
        if polls >= STOPPED_POLLS:
            parent.kill()
        time.sleep(POLL_SECONDS)


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess, KeyboardInterrupt):
        _watch(psutil.Process(int(sys.argv[1])))
