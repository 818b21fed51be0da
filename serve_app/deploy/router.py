"""A Serve router that sends each call to the replica that `placement` chose. It relies on Serve's private methods."""

from ray.serve._private.common import ReplicaID
from ray.serve._private.request_router.replica_wrapper import RunningReplica
from ray.serve.experimental.consistent_hash_router import ConsistentHashRouter


class PlacedRouter(ConsistentHashRouter):
    """Serve's own hashing takes one key for a call, and a call here holds many scopes' questions."""

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        from serve_app.deploy.placement import (
            REPLICAS,  # here, or Serve would pickle a copy of it with this class
        )

        super().update_replicas(replicas)
        REPLICAS[self._deployment_id.name] = tuple(
            sorted(replica.replica_id.unique_id for replica in replicas)
        )

    def _lookup_ranked_replicas(self, routing_key: str) -> list[ReplicaID]:
        chosen = [replica for replica in self._replica_id_set if replica.unique_id == routing_key]
        return chosen + [
            other for other in super()._lookup_ranked_replicas(routing_key) if other not in chosen
        ]
