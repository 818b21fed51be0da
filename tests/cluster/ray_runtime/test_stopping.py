"""Processes that are stopped, or will not stop."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest


@contextmanager
def python(script):
    """From its first line of output on."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[3], **pipes) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_a_stopped_process_is_killed_and_a_busy_one_is_not():
    start = "from cluster.ray_runtime.sentinel import kill_me_if_stopped as k; k(); print(flush=True); "
    with python(start + "sum(range(10**15))") as busy, python(start + "sum(range(10**15))") as stopped:
        stopped.send_signal(signal.SIGSTOP)
        assert stopped.wait(60) == -signal.SIGKILL
        with pytest.raises(subprocess.TimeoutExpired):
            busy.wait(1)
        busy.kill()
        busy.communicate(timeout=60)  # the sentinel holds these pipes until it ends


@pytest.mark.parametrize("block", ["sigterm_ends_in_time", "uninterrupted"])
def test_sigterm_ends_a_process_that_is_stuck_in_a_native_call(block):
    script = f"""
import hashlib
from cluster.ray_runtime import signals
signals.STOP_SECONDS = 0.5
with signals.sigterm_unwinds(), signals.{block}():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""
    with python(script) as process:
        spent = (own := psutil.Process(process.pid)).cpu_times().user
        while process.poll() is None and own.cpu_times().user < spent + 0.05:
            time.sleep(0.01)  # until it is surely inside the call
        process.terminate()
        assert (process.wait(60), b"did not stop" in process.stderr.read()) == (1, True)
