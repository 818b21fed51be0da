"""The deployments put together, each with its scaling."""

from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, RequestRouterConfig

from cluster.ray_runtime.internals import HEAD_RESOURCE
from schemas.settings.operations import Scaling
from schemas.settings.root import Settings
from serve_app.deploy.deployments import Fusion, Keeper, Lexical, Rerank, Vector

# Above what `Admission` lets in, so that it is the one to refuse, and not Serve without our envelope.
ONGOING_PER_ADMITTED = 8
# The load that a replica is scaled for. Searches share calls, so a channel with one call in flight is busy.
REQUESTS_PER_FUSION_REPLICA = 24
CALLS_PER_CHANNEL_REPLICA = 1
METRICS_SECONDS = 2
DRAIN_SECONDS = 60
SURGE_PERCENT = 25  # in a new deployment, this many more replicas start before old ones stop
# A dead replica fails its next check at once. A silent one may be busy, and must miss three in a row.
HEALTH_CHECK_PERIOD_SECONDS = 1
HEALTH_CHECK_TIMEOUT_SECONDS = 10


def application(settings: Settings, is_private: bool) -> serve.Application:
    """`is_private`: the cluster is one machine, which `serve` has to itself."""
    replicas = settings.replicas

    def bind(name: str, replica: type, scaling: Scaling, *arguments: object) -> serve.Application:
        most = _max_replicas(scaling, is_private)
        load = REQUESTS_PER_FUSION_REPLICA if name == "fusion" else CALLS_PER_CHANNEL_REPLICA
        options: dict[str, Any] = {"num_replicas": most}
        if most > scaling.min:
            autoscaling = AutoscalingConfig(
                min_replicas=scaling.min,
                max_replicas=most,
                target_ongoing_requests=load,
                upscale_delay_s=replicas.scale_up_after,
                downscale_delay_s=replicas.scale_down_after,
                metrics_interval_s=METRICS_SECONDS,
                look_back_period_s=max(replicas.scale_up_after, 2 * METRICS_SECONDS),
            )
            options = {"autoscaling_config": autoscaling}
        if most > 1 and name in ("lexical", "vector", "keeper"):
            options["request_router_config"] = RequestRouterConfig(
                request_router_class="serve_app.deploy.router:PlacedRouter"  # type: ignore[arg-type]
            )
        if name == "fusion":
            # A call to a channel waits for a replica, but the proxy refuses a request while there is none.
            options["max_surge_percent"] = SURGE_PERCENT
        placement = _off_the_head() if name == "keeper" and not is_private else {}
        deployment = serve.deployment(
            name=name,
            max_ongoing_requests=ONGOING_PER_ADMITTED * settings.limits.requests,
            max_queued_requests=ONGOING_PER_ADMITTED * settings.limits.requests,
            graceful_shutdown_timeout_s=DRAIN_SECONDS,
            health_check_period_s=HEALTH_CHECK_PERIOD_SECONDS,
            health_check_timeout_s=HEALTH_CHECK_TIMEOUT_SECONDS,
            ray_actor_options={"num_cpus": scaling.cpus, "num_gpus": scaling.gpus, **placement},
            **options,
        )
        return deployment(replica).bind(settings, *arguments)

    keeper = bind("keeper", Keeper, replicas.keeper.scaling)
    parts = [
        keeper,
        bind("lexical", Lexical, replicas.lexical, keeper),
        bind("vector", Vector, replicas.vector, keeper),
    ]
    if settings.reranker:
        parts.append(bind("reranker", Rerank, replicas.reranker, keeper))
    is_alone = _max_replicas(replicas.fusion, is_private) == 1
    return bind("fusion", serve.ingress()(Fusion), replicas.fusion, is_alone, *parts)


def has_one_fusion_replica(settings: Settings) -> bool:
    """On a private cluster, which then needs no proxy."""
    return _max_replicas(settings.replicas.fusion, is_private=True) == 1


def _max_replicas(scaling: Scaling, is_private: bool) -> int:
    cpus = int(ray.cluster_resources().get("CPU", 0)) if ray.is_initialized() else 0
    # A small machine would gain nothing from more replicas, but a cluster may grow.
    return scaling.max or max(scaling.min, cpus // 4 if is_private else max(2, cpus // 2))


def _off_the_head() -> dict[str, object]:
    """A merge or an index takes much memory, and a head that runs out of it takes the cluster along."""
    nodes = ray.nodes() if ray.is_initialized() else []
    for head in (node["NodeID"] for node in nodes if node["Alive"] and HEAD_RESOURCE in node["Resources"]):
        anywhere: dict[str, object] = {"label_selector": {}}  # for a cluster that has no other node
        return {"label_selector": {"ray.io/node-id": f"!{head}"}, "fallback_strategy": [anywhere]}
    return {}
