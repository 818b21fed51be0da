"""Running the whole service for the length of a `with` block."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cluster.models.embedders import load_embedders
from cluster.models.rerankers import load_reranker
from cluster.ray_runtime import ray_cluster, require_free_port, serving
from cluster.store import Store
from cluster.tables.keys import Keyring
from schemas.errors import SetupError
from schemas.settings.root import Settings
from serve_app.http.exposure import require_safe_exposure
from serve_app.telemetry.logs import pipe_to_stderr

logger = logging.getLogger(__name__)

PROXY_HOOK = "serve_app.deploy.haproxy.prepare_worker"


@contextmanager
def running(settings: Settings) -> Iterator[str]:
    """Yield the base URL. What can be checked without Ray is checked first, to fail quickly."""
    require_safe_exposure(settings, settings.host)
    if settings.address is None:
        require_free_port(settings.host, settings.port)
    store = Store(settings.data, create_with_shards=settings.shards)
    if settings.auth and not any(key.state == "active" for key in Keyring(store).listed()):
        logger.warning("note: the store has no active key; `scopefuse keys create` makes one")
    # Any download happens here, where its progress can be seen.
    load_embedders(settings)
    load_reranker(settings)
    # Ray forks only to start other programs, which is safe.
    warnings.filterwarnings("ignore", "lance is not fork-safe")
    with ExitStack() as stack:
        if settings.address is None and settings.log_file is None:
            settings = settings.model_copy(update={"log_file": stack.enter_context(pipe_to_stderr())})
        stack.enter_context(ray_cluster(settings.address))
        from serve_app.deploy import application  # only now: Ray reads its flags when imported

        _check_resources(settings)
        is_direct = settings.address is None and application.has_one_fusion_replica(settings)
        app = application.application(settings, is_private=settings.address is None)
        with serving(app, settings.host, settings.port, None if is_direct else PROXY_HOOK):
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            yield f"http://{host}:{settings.port}"


def _check_resources(settings: Settings) -> None:
    """Serve would wait in silence for what the replicas reserve."""
    import ray

    replicas = settings.replicas
    scalings = [replicas.fusion, replicas.lexical, replicas.vector, replicas.keeper.scaling]
    if settings.reranker:
        scalings.append(replicas.reranker)
    # On a shared cluster, what is taken may be freed, and nodes may be added.
    resources = ray.available_resources() if settings.address else ray.cluster_resources()
    for kind, wanted in (
        ("CPU", sum(scaling.min * scaling.cpus for scaling in scalings)),
        ("GPU", sum(scaling.min * scaling.gpus for scaling in scalings)),
    ):
        if round(wanted, 4) > (free := resources.get(kind, 0)):  # Ray counts in ten-thousandths
            shortage = f"the settings under `replicas` reserve {wanted:g} {kind}s, but {free:g} are free"
            if not settings.address:
                raise SetupError(shortage)
            logger.warning("note: %s; waiting until the cluster has room", shortage)
