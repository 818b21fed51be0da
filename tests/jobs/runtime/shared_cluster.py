"""A real Ray cluster that outlasts the jobs on it, and that nodes can join."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from cluster.ray_runtime import environment, private_node
from tests.support import COMMAND

PATIENCE = 150
NODE = """
import signal, sys
from pathlib import Path
from cluster.ray_runtime import private_node
folder, cpus, gpus, *head = sys.argv[1:]
joining = {"gcs_address": head[0]} if head else {}
print(private_node.start(Path(folder), num_cpus=int(cpus), num_gpus=int(gpus), **joining), flush=True)
signal.pause()
"""
# The pending CPUs, and the nodes of four CPUs that the autoscaler's own scheduler would launch for them.
DEMAND = """
import sys
from ray._raylet import GcsClient
from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.core.generated.instance_manager_pb2 import Instance
gcs, types = GcsClient(sys.argv[1]), {"node": NodeTypeConfig("node", 0, 100, resources={"CPU": 4})}
for _ in sys.stdin:
    state = get_cluster_resource_state(gcs)
    pending = list(state.pending_resource_requests)
    nodes = [
        AutoscalerInstance(str(n), node, Instance(instance_id=str(n), instance_type="node", status="RAY_RUNNING"))
        for n, node in enumerate(state.node_states)
    ]
    request = SchedulingRequest(True, types, resource_requests=pending, current_instances=nodes)
    launches = ResourceDemandScheduler().schedule(request).to_launch
    cpus = sum(each.count * each.request.resources_bundle["CPU"] for each in pending)
    print(int(cpus), sum(launch.count for launch in launches), flush=True)
"""


def wait_until(holds, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := holds()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.1)
    return found


class SharedCluster:
    def __init__(self, cpus, gpus=0):
        self._folder, self._started = private_node.make_folder(), []
        self.head = self.start(sys.executable, "-c", NODE, self._folder, cpus, gpus)
        self.address = self.head.stdout.readline().strip()
        self._demand = self.start(sys.executable, "-c", DEMAND, self.address)

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()

    def add_node(self, cpus):
        shutil.copy(self._folder / "auth_token", folder := private_node.make_folder())
        node = self.start(sys.executable, "-c", NODE, folder, cpus, 0, self.address)
        assert node.stdout.readline()
        return node

    def demand(self):
        print(file=self._demand.stdin, flush=True)
        return tuple(map(int, self._demand.stdout.readline().split()))

    def job(self, *arguments):
        return self.start(COMMAND, *arguments, "--address", self.address, "--json")

    def start(self, *command):
        variables = {**os.environ, **environment.DRIVER, **environment.private_cluster(self._folder)}
        given = {name: value for name, value in variables.items() if value is not None}
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        root = Path(__file__).parents[3]
        self._started.append(subprocess.Popen(map(str, command), env=given, cwd=root, text=True, **pipes))
        return self._started[-1]


def busy_workers(node):
    found = []
    for process in psutil.Process(node.pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if "Actor.run" in "".join(process.cmdline()) else []
    return found


def finished(job):
    """Its summary and its remarks."""
    output, remarks = job.communicate(timeout=PATIENCE)
    assert job.returncode == 0, remarks
    return json.loads(output), remarks
