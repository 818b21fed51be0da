"""Namespaces that hold a whole run, and the network, disk and clocks that it has there.

The kernel kills a PID namespace's processes when its first ends, and its mounts and networks go with them. So a run
leaves nothing behind however it ends, and runs side by side share no name, address or port.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]
FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
TOOLS = ["ip", "nft", "mount", "nsenter", "setpriv", "unshare"]
# The clients, the S3 server and the model are at the hub. No namespace has a route beyond these.
HUB, NODES = "10.0.0.1", {"head": "10.0.0.2", "worker": "10.0.0.3"}
DISK_BYTES = 4 * 2**30


def run_in_sandbox(module, *arguments):
    """Returns the exit status of `python -m module`."""
    assert os.geteuid() == 0 and FAKETIME and all(map(shutil.which, TOOLS)), (
        "the fault harness needs root on Linux, and `apt-get install iproute2 nftables libfaketime`"
    )
    command = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    # A shell comes first, since it reaps orphans.
    command += ["sh", "-c", '"$@"; exit $?', "sandbox", sys.executable, "-u", "-m", module]
    return subprocess.run([*command, *map(str, arguments)], cwd=REPOSITORY).returncode


def _run(command, *paths, script=None):
    done = subprocess.run([*command.split(), *paths], input=script, text=True, capture_output=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def furnish(folder):
    """Once, inside the sandbox."""
    is_inside = Path("/proc/1/cmdline").read_bytes().split(b"\0")[3:4] == [b"sandbox"]
    assert is_inside, "this would change the machine's own mounts and network: use run_in_sandbox"
    # `ip` keeps its names in the first, and libfaketime leaves files in the second.
    for shared in ("/run", "/dev/shm"):
        _run("mount -t tmpfs tmpfs", shared)
    # Ray's sockets need a short path.
    for temporary in (folder / "tmp", Path("/run/tmp")):
        temporary.mkdir()
    _run("mount --bind", folder / "tmp", "/run/tmp")
    os.environ["TMPDIR"] = "/run/tmp"

    _run("ip link set lo up")
    _run("ip link add name hub up type bridge")
    _run(f"ip address add {HUB}/24 dev hub")
    for node, ip in NODES.items():
        _run(f"ip netns add {node}")
        _run(f"ip link add name to-{node} up master hub type veth peer name eth0 netns {node}")
        _run(f"ip -n {node} address add {ip}/24 dev eth0")
        for device in ("lo", "eth0"):
            _run(f"ip -n {node} link set dev {device} up")
    # The hub's servers listen on its loopback.
    Path("/proc/sys/net/ipv4/conf/hub/route_localnet").write_text("1")
    forward = f"type nat hook prerouting priority -100; ip daddr {HUB} dnat to 127.0.0.1;"
    _run("nft -f -", script=f"table ip hub {{ chain servers {{ {forward} }}; }}")


def on(node):
    """What a command starts with to run in that node's network."""
    return ["nsenter", f"--net=/run/netns/{node}"]


@contextmanager
def partition(node, ip, port=None, directions=("input", "output")):
    """Drops what comes from that address, and what goes there. Yields a function that counts the packets."""
    nft, chains = " ".join([*on(node), "nft"]), ""
    for hook in directions:
        end = "s" if hook == "input" else "d"
        match = f"ip {end}addr {ip}" + (f" tcp {end}port {port}" if port else "")
        chains += f"chain {hook} {{ type filter hook {hook} priority 0; {match} counter name lost drop; }}; "
    _run(f"{nft} -f -", script=f"table ip cut {{ counter lost {{ }}; {chains}}}")
    try:
        yield lambda: json.loads(_run(f"{nft} -j list counters"))["nftables"][-1]["counter"]["packets"]
    finally:
        _run(f"{nft} delete table ip cut")


class Disk:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        _run(f"mount -t tmpfs -o size={DISK_BYTES} tmpfs", path)

    @contextmanager
    def full(self):
        """It shrinks to what it holds. What is deleted meanwhile makes room for part of a write."""
        while True:
            size = f"remount,size={shutil.disk_usage(self.path).used}"
            if subprocess.run(["mount", "-o", size, self.path], capture_output=True).returncode == 0:
                break  # else a write came between
        try:
            yield
        finally:
            _run(f"mount -o remount,size={DISK_BYTES}", self.path)


class Clock:
    """The time of day of the processes that get its variables. They notice a change within two seconds."""

    def __init__(self, file):
        self._file = file
        self._set(0)
        paths = [Path(__file__).with_name("faketime"), os.environ.get("PYTHONPATH")]
        self.variables = {
            "LD_PRELOAD": str(FAKETIME),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        }

    @contextmanager
    def skewed(self, seconds):
        self._set(seconds)
        try:
            yield
        finally:
            self._set(0)

    def _set(self, seconds):
        (draft := self._file.with_suffix(".new")).write_text(f"{seconds:+}\n")
        draft.replace(self._file)
