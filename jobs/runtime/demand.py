"""How many workers a job may have, and asking Ray's autoscaler for nodes. Import it inside `ray_cluster`."""

import math
from typing import Any

import ray

DEFAULT_CPU_SHARE = 0.75
MOST_ASKED_AT_ONCE = 256
NODE_ID = "ray.io/node-id"


def _nothing() -> None:
    pass


class Demand:
    """The autoscaler adds nodes for what is pending. Up to the limit, that is the workers themselves."""

    def __init__(self, cpus: int | None, wants_gpus: bool, is_private: bool) -> None:
        self.uses_gpus = wants_gpus and ray.available_resources().get("GPU", 0) >= 1
        self.resources = {"num_cpus": 1, "num_gpus": int(self.uses_gpus)}
        """Of one worker."""
        self._cpus = cpus
        self._grows_with_the_cluster = cpus is None and not is_private
        self._nodes: list[str] = []
        self._placeholders: list[Any] = []

    def limit(self) -> int:
        return self._cpus or max(1, math.ceil(DEFAULT_CPU_SHARE * ray.cluster_resources().get("CPU", 0)))

    def room(self) -> int:
        """The workers that could start now."""
        free = ray.available_resources()
        return int(min(free.get(name, 0) for name in ["CPU", *["GPU"] * self.uses_gpus]))

    def ask_for_nodes(self, tasks: int) -> None:
        """For tasks that wait because the job has its share of the present nodes.

        More workers would take the CPUs left for serving, so empty tasks that only a new node may run stand in.
        """
        if not self._grows_with_the_cluster:
            return
        nodes = sorted(node["NodeID"] for node in ray.nodes() if node["Alive"]) if tasks > 0 else []
        wanted = max(0, min(tasks, MOST_ASKED_AT_ONCE))
        while len(self._placeholders) > (wanted if nodes == self._nodes else 0):
            ray.cancel(self._placeholders.pop())
        self._nodes = nodes
        if missing := wanted - len(self._placeholders):
            elsewhere = {NODE_ID: f"!in({','.join(nodes)})"}
            placeholder: Any = ray.remote(_nothing)
            placeholder = placeholder.options(**self.resources, label_selector=elsewhere)
            self._placeholders += [placeholder.remote() for _ in range(missing)]
