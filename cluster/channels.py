"""The lexical and the vector channel, as plain classes. Each answers a group of searches at a time."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cluster.analyzers import learn_analyzer
from cluster.embedders.base import Embedder, ModelInfo
from cluster.store import Store
from cluster.warm import Index, Layout, Source, WarmIndexes
from retrieval.analysis import load_analyzer
from retrieval.fusion import POOL
from retrieval.index import PassageIndex
from retrieval.lexical import LexicalIndex
from retrieval.ranking import Findings, Lookup
from retrieval.scripts import is_mostly_latin
from retrieval.vectors import VectorIndex
from schemas.errors import ScopefuseError
from schemas.families import FAMILIES, Channel

UNEMBEDDED = "unembedded-records"
UNCOVERED_SCRIPT = "query-script"

HURRY_SECONDS = 0.015  # enough to load a small scope, or a few new rows
MANY_PASSAGES = 20_000

Vectors = NDArray[np.float32]


class Question(NamedTuple):
    source: Source
    seq: int
    lookup: Lookup
    is_hurried: bool = False
    """It shares its call with others, so if it would hold them up, it gets `TakesLonger` instead."""


class TakesLonger(Exception):
    """The scope is still loading, or is large. Ask again, alone."""


class Channels(Protocol):
    async def search(self, questions: list[Question]) -> list[Findings | Exception]: ...


class Embedding(Protocol):
    async def models(self) -> list[ModelInfo]:
        """The default first."""

    async def embed_passages(self, model_id: str, texts: list[str]) -> Vectors: ...


class VectorChannels(Channels, Embedding, Protocol):
    pass


def _stack(vectors: pa.Array) -> Vectors:
    return np.frombuffer(b"".join(vectors.to_pylist()), "<f4")


VECTORS = Layout("model", "vectors", lambda source: VectorIndex(source.width or 0), _stack)


class LexicalChannels:
    def __init__(self, store: Store, cache_bytes: int) -> None:
        def new_index(source: Source) -> LexicalIndex:
            learn_analyzer(store, source.maker)  # here, because indexes are built off the event loop
            return LexicalIndex()

        self.warm = WarmIndexes(store, Layout("analyzer", "tokens", new_index, lambda own: own), cache_bytes)

    async def search(self, questions: list[Question]) -> list[Findings | Exception]:
        started = time.perf_counter()
        indexes = await _indexes_for(self.warm, questions)
        pairs = zip(questions, indexes, strict=True)
        return [await _attempt(self.warm, self._answer, started, *pair) for pair in pairs]

    def _answer(self, question: Question, index: LexicalIndex) -> Findings:
        source, seq, lookup, _ = question
        query = load_analyzer(source.maker).query(lookup.query)
        family = FAMILIES[source.family]
        if lookup.pool:
            everything = Channel(POOL, "lexical", "layers" if family.has_layers else "all")
            return Findings({POOL: index.search_pool(everything, query, lookup.pool, seq)})
        channels = family.channels_of("lexical")
        return Findings({channel.name: index.search(channel, query, lookup, seq) for channel in channels})


class Embedders:
    def __init__(self, embedders: Sequence[Embedder]) -> None:
        self._embedders = {embedder.info.id: embedder for embedder in embedders}

    async def models(self) -> list[ModelInfo]:
        return [embedder.info for embedder in self._embedders.values()]

    async def embed_passages(self, model_id: str, texts: list[str]) -> Vectors:
        return _well_formed(await self._embedders[model_id].embed(texts, "passage"))


class EmbeddingChannels(Embedders):
    def __init__(self, store: Store, cache_bytes: int, embedders: Sequence[Embedder]) -> None:
        super().__init__(embedders)
        self.warm = WarmIndexes(store, VECTORS, cache_bytes)

    async def search(self, questions: list[Question]) -> list[Findings | Exception]:
        started = time.perf_counter()
        indexes = await _indexes_for(self.warm, questions)
        # Not those that will be asked again, or an endpoint would be paid twice.
        answerable = [
            q for q, index in zip(questions, indexes, strict=True) if not isinstance(index, Exception)
        ]
        made = iter(await self._embed_queries(answerable))
        vectors = [index if isinstance(index, Exception) else next(made) for index in indexes]
        return [
            await _attempt(self.warm, self._answer, started, *triple)
            for triple in zip(questions, indexes, vectors, strict=True)
        ]

    async def _embed_queries(self, questions: list[Question]) -> list[Vectors | Exception]:
        vectors: dict[int, Vectors | Exception] = {}

        async def embed_with(model_id: str) -> None:
            texts = {n: q.lookup.query for n, q in enumerate(questions) if q.source.maker == model_id}
            try:
                matrix = await self._embedders[model_id].embed(list(texts.values()), "query")
                vectors.update(zip(texts, matrix, strict=True))
            except Exception as error:
                vectors.update(dict.fromkeys(texts, error))

        await asyncio.gather(*map(embed_with, {question.source.maker for question in questions}))
        return [vectors[number] for number in range(len(questions))]

    def _answer(self, question: Question, index: VectorIndex, vector: Vectors) -> Findings:
        source, seq, lookup, _ = question
        check_width(len(_well_formed(vector)), source.width)
        channels = FAMILIES[source.family].channels_of("vector")
        went_without = []
        if not index.view(channels[0], seq).complete:
            went_without.append(UNEMBEDDED)
        if self._embedders[source.maker].info.latin_only and not is_mostly_latin(lookup.query):
            went_without.append(UNCOVERED_SCRIPT)
        rankings = {channel.name: index.search(channel, vector, lookup, seq) for channel in channels}
        return Findings(rankings, tuple(went_without))


def _well_formed(vectors: Vectors) -> Vectors:
    if not np.isfinite(vectors).all():
        raise ScopefuseError(
            "internal_error", "the model refused a text, or gave a vector that is all zero or not finite"
        )
    return vectors


def check_width(width: int, stored_width: int | None) -> None:
    if stored_width and width != stored_width:
        message = f"the model gave vectors of width {width}, but the scope's have width {stored_width}"
        raise ScopefuseError("internal_error", message)


async def _indexes_for(warm: WarmIndexes[Index], questions: list[Question]) -> list[Index | BaseException]:
    pins = [(question.source, question.seq) for question in questions]
    found: dict[tuple[Source, int], Index | BaseException] = {
        pin: index for pin in pins if (index := warm.ready(*pin)) is not None
    }
    # Oldest first, so that one load serves the later pins of its scope as well.
    if loads := {
        pin: warm.start_loading(*pin) for pin in sorted(set(pins) - found.keys(), key=lambda pin: pin[1])
    }:
        await asyncio.wait(loads.values(), timeout=HURRY_SECONDS if questions[0].is_hurried else None)
        for pin, load in loads.items():
            found[pin] = (load.exception() or load.result()) if load.done() else TakesLonger()
    indexes = (found[pin] for pin in pins)
    return [
        TakesLonger() if question.is_hurried and _is_large(index) else index
        for question, index in zip(questions, indexes, strict=True)
    ]


def _is_large(index: object) -> bool:
    return isinstance(index, PassageIndex) and len(index.parts) >= MANY_PASSAGES


async def _attempt(
    warm: WarmIndexes[Index],
    answer: Callable[..., Findings],
    started: float,
    question: Question,
    index: Index | BaseException,
    *more: object,
) -> Findings | Exception:
    """One search's failure must not fail the others in its group."""
    for given in (index, *more):
        if isinstance(given, Exception):
            return given
    assert not isinstance(index, BaseException)
    try:
        if not _is_large(index):
            findings = answer(question, index, *more)
        else:
            await (lock := warm.exclusive(index)).acquire()
            thread = asyncio.get_running_loop().run_in_executor(None, answer, question, index, *more)
            thread.add_done_callback(lambda _: lock.release())  # it runs on if the caller leaves
            findings = await asyncio.shield(thread)
        return findings._replace(seconds=time.perf_counter() - started)
    except Exception as error:
        return error
