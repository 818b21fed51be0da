"""Running a job as its user would, on some of the cores, and the rows to run it on."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.datasets import corpus_file, read_rows
from benchmarks.errors import BenchmarkError

PROGRAM = str(Path(sys.executable).with_name("scopefuse"))
SECONDS_BETWEEN_MEMORY_SAMPLES = 1


class JobRun(NamedTuple):
    summary: dict[str, Any]
    peak_bytes: int
    """Of the command and all of Ray's processes, with shared pages counted once."""

    @property
    def seconds(self) -> float:
        """Without the start of Ray and its workers."""
        return float(self.summary["seconds"] - self.summary["startup_seconds"])

    @property
    def driver_share(self) -> float:
        """Of the processor time of the job's own process and its tasks, likewise without their start."""
        driver, workers = self.summary["driver_cpu_seconds"], self.summary["worker_cpu_seconds"]
        return float(driver / (driver + workers))


def run_job(*arguments: object, cores: int | None = None, watches_memory: bool = False) -> JobRun:
    chosen = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = ["taskset", "--cpu-list", chosen, PROGRAM, *map(str, arguments), "--json"]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
        while watches_memory and job.poll() is None:
            peak = max(peak, sum(memory_of_family(job.pid)))
            with suppress(subprocess.TimeoutExpired):
                job.wait(SECONDS_BETWEEN_MEMORY_SAMPLES)
        output, _ = job.communicate()
    if job.returncode:
        raise BenchmarkError(f"`scopefuse {arguments[0]}` ended with status {job.returncode}")
    return JobRun(json.loads(output), peak)


def memory_of_family(pid: int) -> Iterator[int]:
    with suppress(psutil.Error):
        for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            with suppress(psutil.Error):
                yield process.memory_full_info().pss


def write_corpus(dataset: Path, count: int, scopes: int, file: Path) -> list[str]:
    """Rows drawn from the set's, with their contexts, in interleaved scopes. Returns the texts that are stored."""
    drawn = random.Random(0).choices(read_rows(corpus_file(dataset)), k=count)
    with file.open("w", encoding="utf-8") as lines:
        for number, row in enumerate(drawn):
            lines.write(
                json.dumps(
                    row | {"_id": f"record-{number}", "scope": f"scope-{number % scopes}"}, ensure_ascii=False
                )
                + "\n"
            )
    return [f"{row['title']}\n{row['text']}" if row.get("title") else row["text"] for row in drawn]
