"""Fits the weights that the profile `contextual` ships with."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import yaml

from benchmarks.cases import FITTED, read_cases
from benchmarks.datasets import corpus_file, read_labelled_queries
from benchmarks.systems import Scopefuse
from cluster.engine import Engine
from cluster.models.rerankers import load_reranker
from cluster.store import Store
from retrieval.evaluation.fitting import CHANNELS, FEATURES, Example, as_settings, fit, weights_of
from retrieval.rescoring.selection import RescoredSelection
from schemas.api.memories import NewMemory, SearchMemories
from schemas.settings.profiles import BUILT_IN, CONTEXTUAL, FITTED_WEIGHTS, Weights
from schemas.settings.root import Settings

# Each set counts as this many searches, whatever its size, so that none decides alone.
CHATS, ARTICLES, CASES = 750, 400, 280
PULL = 5
# The channels' own weights stay: the other fusion methods inherit them, and the signals can make up for them.
FITTED_NAMES = [name for _, name in FEATURES[CHANNELS:] if name != "reranker"]
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

Examples = dict[str, list[Example]]
"""By scope."""


async def _example(engine: Engine, scope: str, request: SearchMemories, labels: dict[str, int]) -> Example:
    outcome = await engine.searcher.search_memories([scope], request.for_the_engine())
    assert outcome and isinstance(outcome.selection, RescoredSelection)
    return Example.of(*outcome.selection.features(), labels)


async def _of_a_set(settings: Settings, dataset: Path, worth: int, step: int = 1) -> Examples:
    with TemporaryDirectory() as folder:
        Scopefuse().load(corpus_file(dataset), store := Path(folder, "store"))
        engine = Engine.in_process(settings, Store(str(store)), reranker=load_reranker(settings))
        examples, queries = defaultdict[str, list[Example]](list), read_labelled_queries(dataset)[::step]
        for (scope, text), labels in queries:
            examples[scope].append(
                await _example(engine, scope, SearchMemories.model_validate({"query": text}), labels)
            )
    return {
        scope: [one._replace(weight=worth / len(queries)) for one in own] for scope, own in examples.items()
    }


async def _of_the_cases(settings: Settings) -> list[Example]:
    with TemporaryDirectory() as folder:
        engine = Engine.in_process(settings, Store(folder, settings.shards), reranker=load_reranker(settings))
        examples, cases = [], read_cases(FITTED)
        for case in cases:
            await engine.add_memories(case.name, [NewMemory(**record) for record in case.records], None)
            request = SearchMemories.model_validate({"query": case.query, "now": case.now})
            examples.append(await _example(engine, case.name, request, case.labels))
    return [one._replace(weight=CASES / len(cases)) for one in examples]


def _all(examples: Examples, but: str = "") -> list[Example]:
    return [one for scope, own in examples.items() if scope != but for one in own]


@click.command()
@click.argument("chats", type=FOLDER)
@click.argument("articles", type=FOLDER)
@click.option(
    "--held-out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a settings file with a profile for each scope of CHATS, fitted without it.",
)
@click.option(
    "--reranker",
    metavar="NAME",
    help="Fit this cross-encoder's weight instead, on every fourth query of CHATS.",
)
def main(chats: Path, articles: Path, held_out: Path | None, reranker: str | None) -> None:
    """Fit to two labelled sets and the project's cases, starting from the present weights, and write over those."""
    settings = Settings.model_validate({"reranker": reranker} if reranker else {})
    by_scope = asyncio.run(_of_a_set(settings, chats, CHATS, step=4 if reranker else 1))
    others: list[Example] = []
    if not reranker:
        others = asyncio.run(_of_the_cases(settings)) + _all(
            asyncio.run(_of_a_set(settings, articles, ARTICLES))
        )
    start = weights_of(BUILT_IN[CONTEXTUAL], Weights())
    names: Sequence[str] = ["reranker"] if reranker else FITTED_NAMES

    def fitted(but: str = "") -> dict[str, object]:
        return as_settings(fit([*_all(by_scope, but), *others], start, PULL, names))

    if held_out:
        profiles = {scope: {"extends": CONTEXTUAL, **fitted(but=scope)} for scope in by_scope}
        held_out.write_text(yaml.safe_dump({"profiles": profiles}, sort_keys=False), encoding="utf-8")
    FITTED_WEIGHTS.write_text(text := json.dumps(fitted(), indent=2) + "\n", encoding="utf-8")
    click.echo(text)


if __name__ == "__main__":
    main()
