"""Stand-ins for the parts of the engine that live in other deployments."""

from typing import Any, TypeAlias

from ray.exceptions import RayActorError, RayTaskError
from ray.serve.exceptions import BackPressureError
from ray.serve.handle import DeploymentHandle

from cluster.channels import Question, Vectors
from cluster.embedders.base import ModelInfo
from retrieval.ranking import Findings
from schemas.errors import ScopefuseError

Handle: TypeAlias = DeploymentHandle[Any]


class _Deployed:
    def __init__(self, handle: Handle) -> None:
        # Serve's default, cloudpickle, runs Python code for every tuple.
        self._handle = handle.options(request_serialization="pickle", response_serialization="pickle")

    async def _call(self, method: str, *arguments: object) -> Any:
        try:
            return await getattr(self._handle, method).remote(*arguments)
        except RayTaskError as error:
            raise error.cause from error
        except (RayActorError, BackPressureError) as error:
            message = f"the {self._handle.deployment_name} deployment is not available; try again"
            raise ScopefuseError("server_overloaded", message) from error


class DeployedChannels(_Deployed):
    async def search(self, questions: list[Question]) -> list[Findings | Exception]:
        return list(await self._call("search", questions))

    async def models(self) -> list[ModelInfo]:
        return list(await self._call("models"))

    async def embed_passages(self, model_id: str, texts: list[str]) -> Vectors:
        vectors: Vectors = await self._call("embed_passages", model_id, texts)
        return vectors


class DeployedReranker(_Deployed):
    async def score(self, query: str, texts: list[str]) -> list[float | None]:
        return list(await self._call("score", query, texts))
