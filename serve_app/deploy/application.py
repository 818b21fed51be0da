"""The deployments put together, each with its scaling."""

from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, RequestRouterConfig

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
# A dead replica fails its next check at once. A silent one may be busy, and must miss three in a row.
HEALTH_CHECK_PERIOD_SECONDS = 1
HEALTH_CHECK_TIMEOUT_SECONDS = 10


def application(settings: Settings, max_replicas: int, max_fusion_replicas: int) -> serve.Application:
    """The two counts are the defaults for a deployment whose settings name no `max`."""
    replicas = settings.replicas

    def bind(name: str, replica: type, scaling: Scaling, *arguments: object) -> serve.Application:
        most = _max_replicas(scaling, max_fusion_replicas if name == "fusion" else max_replicas)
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
        if most > 1 and name in ("lexical", "vector"):
            options["request_router_config"] = RequestRouterConfig(
                request_router_class="serve_app.deploy.router:PlacedRouter"  # type: ignore[arg-type]
            )
        deployment = serve.deployment(
            name=name,
            max_ongoing_requests=ONGOING_PER_ADMITTED * settings.limits.requests,
            max_queued_requests=ONGOING_PER_ADMITTED * settings.limits.requests,
            graceful_shutdown_timeout_s=DRAIN_SECONDS,
            health_check_period_s=HEALTH_CHECK_PERIOD_SECONDS,
            health_check_timeout_s=HEALTH_CHECK_TIMEOUT_SECONDS,
            ray_actor_options={"num_cpus": scaling.cpus, "num_gpus": scaling.gpus},
            **options,
        )
        return deployment(replica).bind(settings, *arguments)

    keeper = bind("keeper", Keeper, Scaling(max=1))
    parts = [
        keeper,
        bind("lexical", Lexical, replicas.lexical, keeper),
        bind("vector", Vector, replicas.vector, keeper),
    ]
    if settings.reranker:
        parts.append(bind("reranker", Rerank, replicas.reranker, keeper))
    is_alone = _max_replicas(replicas.fusion, max_fusion_replicas) == 1
    return bind("fusion", serve.ingress()(Fusion), replicas.fusion, is_alone, *parts)


def _max_replicas(scaling: Scaling, default: int) -> int:
    return scaling.max or max(scaling.min, default)


def for_a_shared_cluster(settings: Settings) -> serve.Application:
    cpus = ray.cluster_resources().get("CPU", 0) if ray.is_initialized() else 0
    most = max(2, int(cpus) // 2)
    return application(settings, most, most)


def for_one_machine(settings: Settings) -> serve.Application:
    """A small machine would gain nothing from more replicas, and one fusion replica needs no proxy."""
    return application(settings, max(1, int(ray.cluster_resources()["CPU"]) // 4), 1)
