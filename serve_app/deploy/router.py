"""A Serve router that sends each call to the replica that `placement` chose."""

from typing import Any

from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter
from ray.serve.request_router import PendingRequest, RunningReplica


class PlacedRouter(ConsistentHashRouter):
    """A call's session id names its replica. Serve's hashing takes one key, and a call holds many scopes' queries."""

    def __init__(self, deployment_id: Any, **options: Any) -> None:
        super().__init__(deployment_id, **options)  # type: ignore[no-untyped-call]
        self._name = deployment_id.name

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        # Imported here, or Serve would pickle a copy of it with this class.
        from serve_app.deploy.placement import REPLICAS

        super().update_replicas(replicas)
        REPLICAS[self._name] = tuple(sorted(replica.replica_id.unique_id for replica in replicas))

    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        name = pending_request and pending_request.metadata.session_id
        named = [[replica] for replica in candidate_replicas if replica.replica_id.unique_id == name]
        fallbacks = await super().choose_replicas(candidate_replicas, pending_request)
        return named + [rank for rank in fallbacks if rank not in named]
