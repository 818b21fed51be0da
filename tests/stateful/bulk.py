"""The jobs, and the keeper's rounds."""

from dataclasses import dataclass
from pathlib import Path

import orjson

from jobs.backfill import backfill
from jobs.compact import compact
from jobs.erase import erase
from jobs.ingest.load import ingest
from jobs.ingest.rows import RowFormat
from jobs.retokenize import retokenize
from schemas.errors import ScopefuseError
from tests.stateful.model import id_of
from tests.stateful.steps import Step
from tests.stateful.writes import Batch


@dataclass
class JobStep(Step):
    is_job = True

    def restart(self, node):
        """Each run of a job starts with nothing."""

    @property
    def only(self):
        return [self.scope_id] if self.scope_id else []

    def run_job(self, node, work, *arguments, **settings):
        """A job refuses to be kept to a scope that does not exist, which for the model is doing nothing."""
        try:
            node.run_job(work, *arguments, **settings)
        except ScopefuseError as error:
            if not (self.scope_id and error.code == "scope_not_found"):
                raise


@dataclass
class Compact(JobStep):
    """It also purges, moves huge scopes and builds their vector tables."""

    scope_id: None = None
    drops: tuple[str, ...] = ()

    removes_versions = True

    def run(self, node):
        self.run_job(node, compact, self.drops, [])


@dataclass
class UpkeepRound(JobStep):
    scope_id: None = None

    removes_versions = True

    def run(self, node):
        node.keeper.run_round()
        node.keeper.run_slow_round()
        if node.keeper.figures()["failing_tables"]:
            raise ScopefuseError("store_unavailable", "upkeep failed; see the log")

    def restart(self, node):
        node.restart_keeper()


@dataclass
class EraseJob(JobStep):
    removes_versions = True

    def run(self, node):
        self.run_job(node, erase, self.only)

    def apply(self, scope):
        if scope.exists:
            scope.erase()


@dataclass
class Retokenize(JobStep):
    analyzer: str

    def run(self, node):
        self.run_job(node, retokenize, self.only, analyzer=self.analyzer)

    def apply(self, scope):
        if scope.exists:
            scope.analyzer = self.analyzer


@dataclass
class Backfill(JobStep):
    """Fills in missing vectors, and switches to the model if one is named."""

    model: str | None = None

    def run(self, node):
        self.run_job(node, backfill, self.model, True, self.only)

    def apply(self, scope):
        if scope.exists:
            scope.model = self.model or scope.model
        for key, artifact in scope.artifacts.items():
            if artifact.state == "active":
                scope.change(
                    key, revisions=(*artifact.revisions[:-1], artifact.head._replace(has_vectors=True))
                )


@dataclass
class Ingest(Batch):
    """A batch of memories, written from a file."""

    restart = JobStep.restart

    def run(self, node):
        rows = [
            {"id": id_of(item.key)} | item.content | item.context | item.tags_if_given()
            for item in self.items
        ]
        (file := Path(f"{node.settings['data']}-rows-{id(node)}.json")).write_bytes(orjson.dumps(rows))
        node.run_job(ingest, [file], RowFormat(scope_id=self.scope_id), self.embed)

    def apply(self, scope):
        super().apply(scope)
