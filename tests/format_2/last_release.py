"""The last release of format 1, from the repository's history, in a process of its own."""

import io
import json
import os
import subprocess
import sys
import tarfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from tests.support import Api

COMMIT = "068075d"
REPOSITORY = Path(__file__).parents[2]

# It runs among that release's modules, and answers each line of Python with a line of JSON.
PROGRAM = """
import json, os, sys
from contextlib import ExitStack
from pathlib import Path

from cluster import purge
from cluster.upkeep import Upkeep
from cluster.store import Store
from jobs.archive.export import export
from jobs.backfill import Embedding, backfill
from jobs.compact import compact
from jobs.ingest import writing
from jobs.ingest.load import ingest
from jobs.retokenize import Analysis, retokenize
from schemas.rows import RowFormat
from schemas.settings import Settings
from tests.jobs.support import Bench, once
from tests.support import on_a_port

purge.LOG_DELAY_SECONDS = 0
Embedding.task_sizes = Analysis.task_sizes = writing.EMBEDDING_TASK_SIZES = 4, 4
answers, settings, stack = os.fdopen(os.dup(1), "w"), json.loads(sys.argv[1]), ExitStack()
os.dup2(2, 1)
bench = object.__new__(Bench)
bench.settings = settings
bench._open_api = lambda *embedders, data, **rest: stack.enter_context(on_a_port(data, embedders, **rest))

def pause():
    print(json.dumps({"value": "paused"}), file=answers, flush=True)
    sys.stdin.readline()

with stack:
    while line := sys.stdin.readline():
        try:
            answer = {"value": eval(line)}
        except Exception as error:
            answer = {"error": repr(error)}
        print(json.dumps(answer, default=str), file=answers, flush=True)
"""


class Refused(Exception):
    pass


def is_at_hand():
    return not subprocess.run(
        ["git", "cat-file", "-e", COMMIT], cwd=REPOSITORY, capture_output=True
    ).returncode


def unpack(folder):
    archive = subprocess.run(["git", "archive", COMMIT], cwd=REPOSITORY, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # not in early versions of 3.11
        files.extractall(folder)
    return folder


class LastRelease:
    def __init__(self, process, stack):
        self._process, self._stack = process, stack

    def run(self, expression=""):
        """Its value. After a `pause()`, a call without an expression gives that of the paused one."""
        print(expression, file=self._process.stdin, flush=True)
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise Refused(answer["error"])
        return answer["value"]

    def server(self, **changes):
        url = self.run(f"bench.server(**{changes!r}).url")
        return Api(self._stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False)))


@contextmanager
def last_release(source, settings):
    command = [sys.executable, "-c", PROGRAM, json.dumps(settings)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(source)}
    with subprocess.Popen(command, cwd=source, env=environment, **pipes) as process, ExitStack() as stack:
        stack.callback(process.kill)
        yield LastRelease(process, stack)
