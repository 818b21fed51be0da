"""PowerContext on SQLite, from an environment of its own."""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.datasets import read_rows
from benchmarks.processes import LOOPBACK, free_port, running
from benchmarks.search_api import UNIFIED_ROUTE, Target, answers, connect, create_scopes, remember_request
from cluster.models.embedders.base import Embedder

SCOPE_IDS = "scope-ids.json"
LOADING_CLIENTS = 4


class PowerContext:
    name = store_name = "PowerContext"

    def __init__(self, program: Path, with_model: bool = True) -> None:
        self._program = program
        self._with_model = with_model

    def load(self, corpus: Path, store: Path, embedder: Embedder | None = None) -> None:
        """One record at a time, since it has no other way."""
        rows = read_rows(corpus)
        with (
            self.serving(store) as target,
            connect(target.url) as client,
            ThreadPoolExecutor(LOADING_CLIENTS) as clients,
        ):
            scope_ids = create_scopes(client, {row["scope"] for row in rows})
            requests = (remember_request(scope_ids[row["scope"]], row["text"]) for row in rows)
            for response in clients.map(lambda request: client.post(request[0], json=request[1]), requests):
                response.raise_for_status()
        (store / SCOPE_IDS).write_text(json.dumps(scope_ids))

    @contextmanager
    def serving(self, store: Path) -> Iterator[Target]:
        store.mkdir(parents=True, exist_ok=True)
        env = {**os.environ, "POWERCONTEXT_HOME": str(store), "NO_PROXY": LOOPBACK}
        with ExitStack() as servers:
            if self._with_model:
                env |= _model_variables(port := free_port())
                command = [
                    sys.executable,
                    "-m",
                    "uvicorn",
                    "benchmarks.peers.embedding_app:app",
                    "--no-access-log",
                ]
                command += [
                    "--app-dir",
                    str(Path(__file__).parents[2]),
                    "--host",
                    LOOPBACK,
                    "--port",
                    str(port),
                ]
                servers.enter_context(running(command, lambda output: "Uvicorn running" in output))
            url = f"http://{LOOPBACK}:{(port := free_port())}"
            command = [
                str(self._program),
                "server",
                "run",
                "--no-env-file",
                "--host",
                LOOPBACK,
                "--port",
                str(port),
            ]
            servers.enter_context(running(command, lambda _: answers(url, "/health/ready"), env))
            known = store / SCOPE_IDS
            yield Target(
                url, scope_ids=json.loads(known.read_text()) if known.exists() else {}, route=UNIFIED_ROUTE
            )


def _model_variables(port: int) -> dict[str, str]:
    model = {"MODEL": "openai:minilm", "PROFILE_ID": "minilm", "DIMENSION": "384"}
    variables = {f"POWERCONTEXT_SERVER_INFERENCE_EMBEDDING_{name}": value for name, value in model.items()}
    return variables | {"OPENAI_BASE_URL": f"http://{LOOPBACK}:{port}/v1", "OPENAI_API_KEY": "unused"}
