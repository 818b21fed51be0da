"""The searches that the demo shows, over the memories in demo.jsonl."""

from importlib.resources import files
from typing import NamedTuple

from schemas.families import Mode
from schemas.json import Json

SAMPLE = files("scopefuse.cli") / "demo.jsonl"
CODING = "demo-coding"
ASSISTANT = "demo-assistant"
RESULTS_SHOWN = 3


class Step(NamedTuple):
    point: str
    scope_id: str
    mode: Mode
    query: str
    tag: str | None = None

    def options(self) -> Json:
        where = {"tags": self.tag} if self.tag else None
        return {"query": self.query, "mode": self.mode, "limit": RESULTS_SHOWN, "where": where}


STEPS = (
    Step("Text search matches identifiers whole", CODING, "text", "ZX-4471"),
    Step("Vector search finds a meaning in other words", ASSISTANT, "vector", "which foods are dangerous?"),
    Step("Hybrid search puts first what both find", CODING, "hybrid", "undo a bad release"),
    Step("Chinese is searched by its words", CODING, "text", "数据库迁移"),
    Step("A tag narrows the search", CODING, "text", "deploy", tag="policy"),
    Step("Another scope sees only its own memories", ASSISTANT, "text", "deploy"),
)


def steps(with_vectors: bool) -> list[Step]:
    return [step for step in STEPS if with_vectors or step.mode == "text"]
