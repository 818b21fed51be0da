"""A store with a server and jobs on it, all in this process."""

import json

import lance
import yaml
from click.testing import CliRunner

from cluster.maintenance.upkeep import Upkeep
from cluster.models.embedders import load_embedders
from cluster.store import Store
from cluster.store.store import open_storage
from cluster.store.table import versions_in
from jobs.runtime.job import Job
from schemas.settings.root import Settings
from scopefuse.cli import main
from tests.support import memory

WORDS = ["apples", "pears", "deployed", "running", "ledger", "invoices", "数据库", "迁移", "puppy", "garden"]


class Watcher:
    """A job's display. `meanwhile` runs after each task has been committed, and is told how much is done."""

    def __init__(self, meanwhile=None):
        self.remarks = []
        self._meanwhile = meanwhile
        self._last = None

    def show(self, stage, done, total):
        if self._meanwhile and done and total and (stage, done) != self._last:
            self._last = stage, done
            self._meanwhile(done)

    def remark(self, text):
        self.remarks.append(text)


def once(action):
    """A `meanwhile` that acts after the first task alone."""
    left = [action]
    return lambda _: left and left.pop()()


def notes(count, start=0):
    def text(n):
        return f"{WORDS[n % 10]} {WORDS[n // 3 % 10]} {WORDS[n // 7 % 10]} number{n}"

    return [memory(f"m{n}", text(n), context={"thread": f"t{n // 5}"}) for n in range(start, start + count)]


class Bench:
    """The settings list two models of different widths, of which `old` is the default."""

    def __init__(self, folder, open_api, mock, data=None, **changes):
        self.folder = folder
        self._open_api = open_api
        self.settings = {
            "data": data or str(folder / "store"),
            "shards": 2,
            "embedding": "old",
            "embeddings": {
                "old": mock.section("old", batch_size=256),
                "new": mock.section("new", dimensions=24, batch_size=256),
            },
            "jobs": {"cleanup_grace": 0},
            **changes,
        }
        self.api = self.server()

    def server(self, **changes):
        settings = self.settings | changes
        return self._open_api(*load_embedders(Settings(**settings)), **settings)

    def job(self, work, *arguments, meanwhile=None, **changes):
        with Job(work.__name__, Settings(**self.settings | changes), Watcher(meanwhile)) as job:
            summary = work(job, *arguments)
        return summary | job.summary()

    def try_command(self, *arguments, **changes):
        (config := self.folder / "settings.yaml").write_text(yaml.safe_dump(self.settings | changes))
        return CliRunner().invoke(
            main, [*map(str, arguments), "--config", str(config)], catch_exceptions=False
        )

    def command(self, *arguments, **changes):
        result = self.try_command(*arguments, "--json", **changes)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def record(self, scope):
        store = Store(self.settings["data"])
        return next(records[scope] for _, records in store.records_by_table([scope]) if records)

    def rows(self):
        return [row for log in self.logs() for row in log.latest().to_table().to_pylist()]

    def logs(self):
        for log in Store(self.settings["data"]).log_tables():
            log.moved()
            yield log

    def upkeep(self):
        upkeep = Upkeep(Store(self.settings["data"]), Settings(**self.settings))
        for _ in range(3):  # merge, find the table idle, clean up
            upkeep.run_round()
            upkeep.run_slow_round()
        assert upkeep.figures()["failing_tables"] == 0

    def tables(self, prefix):
        return [name for name in Store(self.settings["data"]).table_names() if name.startswith(prefix)]

    def files(self):
        return set((self.folder / "store").rglob("*"))

    def traces_of(self, word):
        """The files whose bytes hold the word, and the versions of tables whose rows do."""
        root = open_storage(self.settings["data"])
        found = set()
        for name in (name for name in root.listing() if name.endswith(".lance")):
            table = root.below(name)
            for folder in ("data", "_versions", "_transactions"):
                found |= {
                    (name, file)
                    for file in table.listing(folder)
                    if word.encode() in table.read(f"{folder}/{file}")
                }
            for version in versions_in(table):
                rows = lance.dataset(table.uri, version, storage_options=table.options).to_table().to_pylist()
                found |= {(name, version)} if word in str(rows) else set()
        return found

    def answers(self, scope, api=None, modes=("text", "vector", "hybrid")):
        """Ids and scores of a spread of searches, with what each went without."""
        api = api or self.api
        responses = [
            api.try_search(scope, query, mode=mode, profile=profile, include_scores=True, limit=30)
            for query in ("apples running", "deploy 数据库 ledger")
            for mode in modes
            for profile in ("classic", "contextual")
        ]
        return [
            (
                [(r["artifact_id"], round(r["scores"]["retrieval"], 6)) for r in response.json()["results"]],
                response.headers.get("X-Scopefuse-Degraded"),
            )
            for response in responses
        ]
