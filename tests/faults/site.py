"""A cluster of two nodes on this machine, with scopefuse served on it, of which any part can be killed."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import yaml

from cluster.ray_runtime import environment, private_node
from tests.faults import sandbox
from tests.support import COMMAND, Api, free_port

# Ray would take half a minute to miss a node.
QUICK_TO_NOTICE = {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "1000"}


def wait_until(holds, what, seconds=300, pause=0.5):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(pause)


class Site:
    """Both nodes are on loopback."""

    def __init__(self, folder, settings):
        self.folder, self.data, self._port = folder, settings["data"], free_port()
        self.config = folder / "settings.yaml"
        self.config.write_text(yaml.safe_dump(settings | {"log_file": str(folder / "log.jsonl")}))
        self.http = self.client("head")
        self.api = Api(self.http)
        self._processes = {}

    def ip(self, node):
        return "127.0.0.1"

    def client(self, node, timeout=60, **options):
        url = f"http://{self.ip(node)}:{self._port}"
        return httpx.Client(base_url=url, timeout=timeout, trust_env=False, **options)

    def start(self):
        self._head = private_node.make_folder()
        self.address = self._start_node("head", self._head)
        self.start_worker()
        self.serve("serve")
        wait_until(lambda: self.is_ready() or self._processes["serve"].poll() is not None, "it served")
        assert self._processes["serve"].poll() is None, "serve ended"

    def serve(self, name):
        self._processes[name] = self.command("serve", "--address", self.address, "--port", self._port)

    def start_worker(self):
        shutil.copy(self._head / "auth_token", folder := private_node.make_folder())
        self._start_node("worker", folder, self.address)

    def command(self, *arguments, host="head"):
        variables = {**os.environ, **environment.private_cluster(self._head)}
        given = {name: value for name, value in variables.items() if value is not None}
        command = [COMMAND, *map(str, arguments), "--config", self.config, "--json"]
        return self._launch(host, command, given, cwd=self.folder)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.http.get("/health/ready").text.startswith('{"status":"ready"')

    def workers(self, title, nodes=("head", "worker")):
        """Ray's processes whose title holds that text."""
        found = []
        for process in (member for name in nodes for member in self._family(name)):
            with suppress(psutil.Error):
                found += [process] if title in "".join(process.cmdline()) else []
        return found

    def kill(self, *names):
        for name in names or list(self._processes):
            for member in self._family(name):
                # The watchdog stays, to remove the node's folder.
                with suppress(psutil.Error):
                    if "scopefuse-watchdog" not in member.cmdline():
                        member.kill()
            self._processes.pop(name).communicate()

    def _launch(self, host, command, variables, **options):
        return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True, **options)

    def _family(self, name):
        with suppress(psutil.Error):
            return [parent := psutil.Process(self._processes[name].pid), *parent.children(recursive=True)]
        return []

    def _start_node(self, name, folder, *head):
        command = [sys.executable, "-P", Path(__file__).with_name("node.py"), folder, self.ip(name), *head]
        self._processes[name] = node = self._launch(name, command, os.environ | QUICK_TO_NOTICE, cwd=folder)
        address = node.stdout.readline().strip()
        assert address, f"the {name} node did not start"
        return address


class SandboxedSite(Site):
    """Each node takes requests, and has its own network and clock. The host `jobs` is the head with a third clock."""

    def __init__(self, folder, settings):
        super().__init__(folder, settings | {"auth": True, "host": "0.0.0.0"})
        self.clocks = {host: sandbox.Clock(folder / f"{host}.clock") for host in (*sandbox.NODES, "jobs")}

    def ip(self, node):
        return sandbox.NODES[node]

    def lost_nodes(self):
        """How many the head has given up."""
        log = self._head / "ray/session_latest/logs/gcs_server.out"
        return log.read_text().count("Node is dead because the health check failed")

    def _launch(self, host, command, variables, **options):
        # A health check that is dropped would be awaited for ten seconds.
        variables = variables | self.clocks[host].variables | {"RAY_health_check_timeout_ms": "2000"}
        if url := variables.get("AWS_ENDPOINT_URL"):
            variables["AWS_ENDPOINT_URL"] = url.replace("127.0.0.1", sandbox.HUB)
        network = sandbox.on("head" if host == "jobs" else host)
        return super()._launch(host, [*network, *command], variables, **options)


@contextmanager
def two_nodes(folder, **settings):
    site = Site(folder, settings)
    try:
        site.start()
        yield site
    finally:
        site.kill()
