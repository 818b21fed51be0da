import asyncio
from types import SimpleNamespace

from ray.serve._private.common import DeploymentHandleSource, DeploymentID, ReplicaID

from serve_app.deploy.placement import REPLICAS
from serve_app.deploy.router import PlacedRouter


def test_a_call_goes_first_to_the_replica_that_it_names(monkeypatch):
    deployment = DeploymentID("routed", "app")
    replicas = [SimpleNamespace(replica_id=ReplicaID(name, deployment)) for name in "cab"]
    monkeypatch.setitem(REPLICAS, "routed", ())

    async def order(session_id):
        router = PlacedRouter(deployment_id=deployment, handle_source=DeploymentHandleSource.REPLICA)
        router.update_replicas(replicas)
        for probe in asyncio.all_tasks() - {asyncio.current_task()}:
            probe.cancel()
        request = SimpleNamespace(
            metadata=SimpleNamespace(session_id=session_id), routing_context=SimpleNamespace()
        )
        return "".join(
            replica.replica_id.unique_id for (replica,) in await router.choose_replicas(replicas, request)
        )

    orders = [asyncio.run(order(name)) for name in ("a", "b", "c", "gone")]
    assert [order[0] for order in orders[:3]] == list(REPLICAS["routed"]) == ["a", "b", "c"]
    assert [sorted(order) for order in orders] == [["a", "b", "c"]] * 4
