"""The faults. Each ends what it began, and returns whether it was seen to take effect."""

import json
import math
import signal
import time
from contextlib import ExitStack, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

import httpx
import psutil

from cluster.store import Store
from cluster.tables.job_records import read_jobs
from tests.faults import sandbox
from tests.faults.model import Moment
from tests.faults.site import wait_until
from tests.support import api_without_ray

REPLICA = "ServeReplica:scopefuse:"
DEPLOYMENTS = ["fusion", "fusion", "lexical", "vector", "keeper"]
JOBS = [("compact",), ("retokenize", "--analyzer", "plain"), ("retokenize",)]
# One way only, a request is carried out and its answer is lost, or the reverse.
DIRECTIONS = [("input", "output"), ("input", "output"), ("input",), ("output",)]
SHORTEST, LONGEST = 1, 4  # seconds
JOB_SECONDS = 300


class Export(NamedTuple):
    job: Popen
    file: Path
    began: Moment
    scopes: list


class Faults:
    def __init__(self, site, model, disk, s3_server, choices):
        self._site, self._model, self._disk, self._s3, self._choices = site, model, disk, s3_server, choices
        self._store = Store(site.data)
        self._export, self._failed_exports = None, 0
        self._unfinished = ExitStack()
        """Ends the job that goes on beside the next faults."""

    def killed_replica(self, deployment=None):
        with suppress(psutil.NoSuchProcess):
            self._replica(deployment).kill()
            return True
        return False

    def killed_proxy(self):
        """HAProxy itself, or the actor that runs it."""
        node = self._busy_node()
        before = set(self._site.workers("bin/haproxy", [node]))
        victims = self._site.workers(self._choices.choice(["bin/haproxy", "ray::HAProxyManager"]), [node])
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()

        def is_replaced():
            proxies = self._site.workers("bin/haproxy", [node])
            return set(proxies) - before or not (node == "head" or self._site.workers(REPLICA, [node]))

        wait_until(is_replaced, "the proxy was replaced", 120)
        return bool(victims)

    def killed_job(self):
        job, _ = self._job_at_work(*self._choices.choice(JOBS))
        job.kill()
        return job.wait() == -signal.SIGKILL

    def killed_s3(self):
        self._s3.kill()
        self._s3.start()
        return True

    def killed_node(self):
        self._site.kill("worker")
        self._site.start_worker()
        return True

    def killed_cluster(self):
        self._site.kill()
        self._site.start()
        return True

    def nodes_parted(self):
        directions = self._choices.choice(DIRECTIONS)
        with sandbox.partition("worker", sandbox.NODES["head"], directions=directions) as dropped:
            self._last()
            return dropped() > 0

    def node_given_up(self):
        """Until then, its replicas go on using the store beside those that replace them."""
        lost = self._site.lost_nodes()
        with sandbox.partition("worker", sandbox.NODES["head"]):
            wait_until(lambda: self._site.lost_nodes() > lost, "Ray gave up the node")
            self._last()
        time.sleep(SHORTEST)
        self._site.kill("worker")
        self._site.start_worker()
        self._occupy_worker()
        return True

    def parted_from_s3(self):
        node, directions = self._busy_node(), self._choices.choice(DIRECTIONS)
        with sandbox.partition(node, sandbox.HUB, self._s3.port, directions) as dropped:
            self._last()
            return dropped() > 0

    def paused_replica(self):
        return self._pause([self._replica()])

    def paused_node(self):
        return self._pause(self._site.workers("", ["worker"]))

    def paused_job(self):
        job, _ = self._job_at_work(*self._choices.choice(JOBS))
        return job.poll() is None and self._pause([psutil.Process(job.pid)])

    def paused_s3(self):
        return self._pause([own for own in psutil.Process().children() if own.name() == "weed"])

    def full_disk(self):
        """The store's, or the S3 server's, which keeps a write waiting instead of refusing it."""

        def complaints():
            if self._s3:
                return (self._disk.path / "log").read_bytes().count(b"no space left on device")
            return self._model.counts["refusals"]

        with self._disk.full():
            before = complaints()
            self._last()
            return complaints() > before

    def skewed_node(self):
        """Serve's controller, on the head, would wait for a clock that was set back."""
        self._occupy_worker()
        return self._skew(["worker"], self._choices.choice([-600, -30, -5, 5, 30, 600]))

    def skewed_store(self):
        """The S3 server and the kernel are beyond libfaketime, so every other clock moves instead."""
        self._occupy_worker()  # a node without a replica has no proxy to tell the time
        return self._skew(list(sandbox.NODES), self._choices.choice([-8, -5, 5, 8]))

    def skewed_job(self):
        """S3 would refuse a clock that is off by more than 15 minutes."""
        seconds = self._choices.choice([-1, 1]) * (600 if self._s3 else 86_400)
        _, record = self._job_at_work("compact", skew=seconds)
        started = datetime.fromisoformat(record.started_at).timestamp() if record else 0
        return abs(started - time.time() - seconds) < JOB_SECONDS

    def restore_in_place(self):
        export = self._outdated_export()
        was_done = self._restore(export.file)
        # The readers come to the older ones in time, and the run's end to all.
        self._model.check_scopes(self._choices, [*export.scopes, *list(self._model.tenants.states)[-10:]])
        return was_done

    def restore_elsewhere(self):
        export = self._outdated_export()
        new, began = f"{self._site.data}-{time.monotonic_ns()}", self._model.now()
        if not self._restore(export.file, "--data", new, "--erasures-from", self._site.data):
            return False
        self._model.check_store(Store(new), export.began, began)
        with api_without_ray(new, auth=True) as api:
            self._model.check_keys(api, began)
        return True

    def purge(self):
        self._unfinished.close()
        return self._site.command("compact").wait(JOB_SECONDS) == 0

    def _start_export(self):
        scopes = self._model.tenants.before_export(self._choices)
        file, began = self._site.folder / f"{scopes[0]}.jsonl", self._model.now()
        self._export = Export(self._site.command("export", "--all", "--out", file), file, began, scopes)

    def _outdated_export(self):
        """It was begun at the last restore, so it has met the faults since, unless one made it fail."""
        while not self._export or self._export.job.wait(JOB_SECONDS):
            self._failed_exports += self._export is not None
            assert self._failed_exports < 20, "exports keep failing"
            self._start_export()
        export = self._export
        self._model.tenants.after_export(export.scopes, self._choices)
        return export

    def _restore(self, *arguments):
        job = self._site.command("restore", *arguments)
        summary = json.loads(job.communicate(timeout=JOB_SECONDS)[0] or "{}")
        left_out = {name: summary.get(name) for name in ("erased_scopes", "erased_artifacts", "revoked_keys")}
        print(f"restore ended with {job.returncode} and left out {left_out}")
        self._start_export()
        return job.returncode == 0 and any(left_out.values())

    def _job_at_work(self, *arguments, skew=0):
        """With its record in the store, unless it ended without one."""
        self._unfinished.close()
        self._unfinished.enter_context(self._site.clocks["jobs"].skewed(skew))
        earlier, job = read_jobs(self._store), self._site.command(*arguments, host="jobs")
        self._unfinished.callback(job.communicate, timeout=JOB_SECONDS)

        def record():
            jobs = read_jobs(self._store).items()
            return next((own for id_, own in jobs if id_ not in earlier and own.name == arguments[0]), None)

        wait_until(lambda: job.poll() is not None or record(), "the job began", pause=0.1)
        time.sleep(self._choices.random() / 4)
        return job, record()

    def _replica(self, deployment=None):
        title, found = REPLICA + (deployment or self._choices.choice(DEPLOYMENTS)), []
        wait_until(lambda: found.extend(self._site.workers(title)) or found, f"there was a {title}")
        return self._choices.choice(found)

    def _occupy_worker(self):
        """The replicas of a lost node start again on the head, and a later one goes to the emptier node."""

        def is_occupied():
            on_head = self._site.workers(f"{REPLICA}fusion", ["head"])
            if not (found := self._site.workers(REPLICA, ["worker"])) and len(on_head) == 2:
                with suppress(psutil.NoSuchProcess):
                    on_head[0].kill()
            return found

        wait_until(is_occupied, "the worker node had a replica")

    def _busy_node(self):
        return self._choices.choice(
            [own for own in sandbox.NODES if self._site.workers(REPLICA, [own])] or ["head"]
        )

    def _last(self):
        time.sleep(self._choices.uniform(SHORTEST, LONGEST))

    def _pause(self, processes):
        def each(act):
            results = []
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    results.append(act(process))
            return results

        each(psutil.Process.suspend)
        try:
            self._last()
            return psutil.STATUS_STOPPED in each(psutil.Process.status)
        finally:
            each(psutil.Process.resume)

    def _skew(self, nodes, seconds):
        """It counts if each node's proxy dated an answer by that clock, and a write got through meanwhile."""

        def skew_of(node):
            with suppress(httpx.TransportError), self._site.client(node) as http:
                date = parsedate_to_datetime(http.get("/-/healthz").headers["Date"])
                return date.timestamp() - time.time()
            return math.inf

        wait_until(lambda: all(abs(skew_of(node)) < 3 for node in nodes), "the proxies told the time")
        with ExitStack() as stack:
            for node in nodes:
                stack.enter_context(self._site.clocks[node].skewed(seconds))
            time.sleep(2)
            writes = self._model.counts["writes"]
            self._last()
            return (
                all(abs(skew_of(node) - seconds) < 3 for node in nodes)
                and self._model.counts["writes"] > writes
            )
