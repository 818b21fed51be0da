"""The base of everything that the test does. A step knows how to do it to the product, and to the model."""

from dataclasses import dataclass
from typing import ClassVar

from tests.stateful.model import OWN_VECTORS, Key

EMBEDDED_SCOPES = ["scope-ada", "scope-bob", "scope-eve"]
"""Of two shards, the last two share one."""
SCOPES = [*EMBEDDED_SCOPES, OWN_VECTORS]
NO_SCOPE, NO_ARTIFACT = (404, "scope_not_found"), (404, "artifact_not_found")


@dataclass
class Step:
    scope_id: str | None
    """None is all scopes."""

    is_job: ClassVar = False
    """A job may act on a scope several times, and a request acts at one moment."""
    removes_versions: ClassVar = False
    """Without a grace period, so whoever is paused meanwhile may fail."""

    def concerns(self, scope_id):
        return self.scope_id in (None, scope_id)

    def prepare(self, world, node):
        """Fill in what a client would have read beforehand. It may be stale by the time of `run`."""

    def run(self, node):
        """The product's answer."""
        raise NotImplementedError

    def apply(self, scope):
        """Change the model, and return the answer that it expects."""

    def agrees(self, answer, expected):
        return answer == expected

    def attempt(self, scope):
        """What changes in the model even if the step does not land."""

    def restart(self, node):
        """The process that crashed in this step."""
        node.restart_server()

    @property
    def scope_path(self):
        return f"/v1/scopes/{self.scope_id}"


@dataclass
class ArtifactStep(Step):
    key: Key

    @property
    def path(self):
        return f"{self.scope_path}/artifacts/{self.key.family}/{self.key.artifact_id}"

    def apply(self, scope):
        if not scope.exists:
            return NO_SCOPE
        if self.key not in scope.artifacts:
            return NO_ARTIFACT
        return self.apply_to(scope, scope.artifacts[self.key])

    def apply_to(self, scope, artifact):
        raise NotImplementedError


def outcome(response, read=lambda body: None):
    """A refusal's status and code, or else what `read` takes from the body."""
    return (
        (response.status, response.body["error"]["code"]) if response.status >= 400 else read(response.body)
    )
