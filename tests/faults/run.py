"""One run of the harness, inside its sandbox: python -m tests.faults.run folder|s3 FOLDER

FAULTS and FAULT_SEED set the length and the order. By default each kind of fault happens once.
FAULT_KINDS names some kinds, separated by commas, to leave out the others.
"""

import os
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from cluster.store import Store
from cluster.tables.keys import Keyring
from schemas.api.keys import CreateKey
from tests.faults import sandbox
from tests.faults.clients import Choices
from tests.faults.faults import Faults
from tests.faults.model import Model
from tests.faults.site import SandboxedSite, wait_until
from tests.mock_models import mock_models
from tests.seaweed import BUCKET, seaweed
from tests.support import Api

FAULTS = int(os.environ.get("FAULTS", 0))
SEED = os.environ.get("FAULT_SEED", "0")
KINDS = os.environ.get("FAULT_KINDS")
WRITERS, TENANTS, PAUSE_SECONDS, SHARDS = 4, 3, 0.3, 2
BETWEEN_FAULTS = Counter({"writes": 5, "searches": 5})
# A client that gives up early repeats its request elsewhere while the first is still under way.
TIMEOUTS = [2, 10]
TRIES = 8
# After each kind has happened once. The slower a fault is to heal, the rarer.
WEIGHTS = {
    "nodes_parted": 20,
    "paused_replica": 20,
    "paused_node": 8,
    "paused_job": 2,
    "skewed_node": 8,
    "skewed_store": 6,
    "skewed_job": 1,
    "restore_in_place": 2,
    "restore_elsewhere": 1,
    "killed_replica": 6,
    "killed_proxy": 3,
    "killed_job": 3,
    "killed_node": 0.5,
    "node_given_up": 0.5,
    "killed_cluster": 0,
}
WEIGHTS_ON = {
    "folder": {"full_disk": 20},
    "s3": {"full_disk": 10, "parted_from_s3": 20, "paused_s3": 12, "killed_s3": 1},
}


def plan(place, choices):
    weights = WEIGHTS | WEIGHTS_ON[place]
    kinds = [kind for kind in weights if not KINDS or kind in KINDS.split(",")]
    once = choices.sample(kinds, len(kinds))
    if not FAULTS:
        return once
    further = choices.choices(kinds, [weights[kind] for kind in kinds], k=max(0, FAULTS - len(kinds)))
    return choices.sample(once + further, FAULTS)


def inflict(faults, kinds, site, model, mock):
    inflicted, began = Counter(), time.monotonic()
    for kind in kinds:
        for _ in range(TRIES):
            started = time.monotonic()
            took_effect = getattr(faults, kind)()
            ended = time.monotonic()
            recover(site, model)
            mock.requests.clear()
            inflicted[kind] += took_effect
            print(
                f"{time.strftime('%X')} {inflicted.total()}/{len(kinds)} {kind}",
                f"{'' if took_effect else 'had no effect: '}{ended - started:.1f} s,",
                f"recovered in {time.monotonic() - ended:.1f} s; {dict(model.counts)}",
            )
            if took_effect:
                break
        else:
            raise AssertionError(f"{kind} had no effect in {TRIES} tries")
    print(f"{inflicted.total()} faults in {time.monotonic() - began:.0f} s: {dict(inflicted)}")


def recover(site, model):
    reindexing = {name: model.counts[name] + more for name, more in BETWEEN_FAULTS.items()}

    def has_gone_on():
        # On a busy machine, Ray may give up a node over a short fault too.
        if not site.workers("raylet/raylet", ["worker"]):
            site.kill("worker")
            site.start_worker()
        return all(model.counts[name] >= count for name, count in reindexing.items())

    wait_until(has_gone_on, "writes and searches went on", pause=0.2)


def run(stack, place, folder):
    sandbox.furnish(folder)
    disk, s3_server = sandbox.Disk(folder / "disk"), None
    data = str(disk.path / "store")
    if place == "s3":
        # Only the objects' bytes are on the disk that fills up, since SeaweedFS's index would not recover.
        sandbox.Disk(disk.path / "filerldb2")
        (disk.path / "log").symlink_to(folder / "s3.log")
        s3_server, data = stack.enter_context(seaweed(disk.path)), f"s3://{BUCKET}/store"
        os.environ.update(s3_server.environment)
    store, mock = Store(data, SHARDS), stack.enter_context(mock_models())
    admin = {"Authorization": f"Bearer {Keyring(store).create(CreateKey(admin=True)).token}"}
    embedding = mock.section() | {"url": mock.url.replace("127.0.0.1", sandbox.HUB)}
    replicas = {
        "fusion": {"min": 2, "max": 2},
        "lexical": {"max": 1},
        "vector": {"max": 1},
        "keeper": {"count": 2},
    }
    settings = {"data": data, "shards": SHARDS, "replicas": replicas, "embedding": "m"}
    site = SandboxedSite(folder, settings | {"embeddings": {"m": embedding}})
    site.start()

    choices = Choices(f"{SEED} {place}", [Api(site.client("head", headers=admin))])
    https = [site.client(node, seconds, headers=admin) for node in sandbox.NODES for seconds in TIMEOUTS]
    model = Model(list(map(Api, https)), SEED)
    kinds = plan(place, choices)
    faults = Faults(site, model, disk, s3_server, choices)
    with model.running(WRITERS, TENANTS, PAUSE_SECONDS):
        try:
            recover(site, model)
            inflict(faults, kinds, site, model, mock)
        except Exception:
            # At once, since the clients may be waiting for a cluster that will never answer.
            traceback.print_exc()
            print(f"{dict(model.counts)}; {len(model.violations)} violations; logs are in {folder}")
            os._exit(1)
    model.check_scopes(choices)
    assert faults.purge(), "the last `compact` failed"
    model.check_store(store, model.now(), model.now())
    wait_until(site.is_ready, "it was ready")
    model.check_keys(Api(site.http), model.now())
    print(
        f"On {place}: {dict(model.counts)}; {len(model.violations)} violations", *model.violations, sep="\n"
    )
    return not model.violations


if __name__ == "__main__":
    with ExitStack() as stack:
        has_passed = run(stack, sys.argv[1], Path(sys.argv[2]))
    sys.exit(not has_passed)
