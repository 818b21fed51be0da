"""The lexical and the vector channel, as plain classes. Each answers a group of searches at a time."""

import asyncio
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.channels.loading import Index, IndexKey, IndexType, VectorTableRef
from cluster.channels.warm import IndexVersion, WarmIndexes
from cluster.concurrency.fair_semaphore import Contention
from cluster.concurrency.threads import COMPUTING
from cluster.failpoints import failpoint
from cluster.models.embedders.base import Embedder
from cluster.models.embedding import Embedders, Embedding, Vectors, check_width, well_formed
from cluster.models.fair_model import FairModel
from cluster.store import Store
from cluster.store.vector_tables import IndexedVectors
from cluster.tables.analyzers import learn_analyzer
from retrieval.analysis import load_analyzer
from retrieval.analysis.latin import is_mostly_latin
from retrieval.fusion import POOL
from retrieval.index.lexical import LexicalIndex
from retrieval.index.vectors import VectorIndex
from retrieval.ranking import ChannelResult, Lookup
from schemas.families import FAMILIES, Channel

UNEMBEDDED = "unembedded-records"
UNCOVERED_SCRIPT = "query-script"

HURRY_SECONDS = 0.015  # enough to load a small scope, or a few new rows
MOST_LOADS_WAITED_FOR = 4  # they share the processor, so each brings that time


class ChannelQuery(NamedTuple):
    version: IndexVersion
    lookup: Lookup
    is_hurried: bool = False
    """It shares its call with others, so if it would hold them up, it gets `TakesLonger` instead."""
    query_vector: bytes | None = None
    """From an earlier call, so that the model is asked once."""
    is_heavy: bool = False
    """It takes long even on a small index. Such a one is never hurried."""


class TakesLonger(Exception):
    """The scope is still loading, or is large. Ask again, alone."""

    query_vector: bytes | None = None


class Channels(Protocol):
    async def search(self, questions: list[ChannelQuery]) -> list[ChannelResult | Exception]: ...

    async def load(self, version: IndexVersion) -> None: ...


class VectorChannels(Channels, Embedding, Protocol):
    pass


def _stack(vectors: pa.Array) -> Vectors:
    """Without a copy: a binary array's values lie end to end."""
    if not len(vectors):
        return np.empty(0, np.float32)
    _, offsets, values = vectors.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[vectors.offset, vectors.offset + len(vectors)]]
    return np.frombuffer(values[start:end], "<f4")


def _rely_on(
    store: Store, most_bytes: int, index: VectorIndex, key: IndexKey, vector_table: VectorTableRef
) -> None:
    assert vector_table.name and key.width
    failpoint("vector_table.before_open")
    table = IndexedVectors(store.table(vector_table.name), key.width, vector_table.rows, most_bytes)
    documents, parts = [], []
    for keys in table.key_columns():
        ids = pc.if_else(pc.equal(keys["family"], key.family), keys["artifact_id"], "")
        known = index.timeline.documents_at(vector_table.seq, ids.to_pylist(), keys["revision"].to_pylist())
        documents.append(np.array(known))
        parts.append(keys["part"].to_numpy())
    index.rely_on(table, vector_table.seq, np.concatenate(documents), np.concatenate(parts))


class LexicalChannels:
    def __init__(self, store: Store, cache_bytes: int) -> None:
        def new_index(key: IndexKey) -> LexicalIndex:
            learn_analyzer(store, key.producer)  # here, because indexes are built off the event loop
            return LexicalIndex()

        self.warm = WarmIndexes(
            store, IndexType("analyzer", "tokens", new_index, lambda own: own), cache_bytes
        )

    async def search(self, questions: list[ChannelQuery]) -> list[ChannelResult | Exception]:
        started = time.perf_counter()
        indexes = await _awaited(_ready_or_loading(self.warm, questions), questions)
        pairs = zip(questions, indexes, strict=True)
        return [await _attempt(self.warm, self._answer, started, *pair) for pair in pairs]

    async def load(self, version: IndexVersion) -> None:
        await asyncio.shield(self.warm.start_loading(version))

    def _answer(self, question: ChannelQuery, index: LexicalIndex) -> ChannelResult:
        (key, seq, _), lookup = question.version, question.lookup
        failpoint("lexical.before_search", lookup.query)
        query = load_analyzer(key.producer).query(lookup.query)
        family = FAMILIES[key.family]
        if lookup.pool:
            everything = Channel(POOL, "lexical", "layers" if family.has_layers else "all")
            return ChannelResult({POOL: index.search_pool(everything, query, lookup.pool, seq)})
        channels = family.channels_of("lexical")
        return ChannelResult(
            {channel.name: index.search(channel, query, lookup, seq) for channel in channels}
        )


class EmbeddingChannels(Embedders):
    def __init__(self, store: Store, cache_bytes: int, embedders: Sequence[Embedder]) -> None:
        super().__init__(embedders)
        rely_on = functools.partial(_rely_on, store, cache_bytes // 2)
        index_type = IndexType("model", "vectors", lambda key: VectorIndex(key.width or 0), _stack, rely_on)
        self.warm = WarmIndexes(store, index_type, cache_bytes)
        self._contention = Contention()
        self._fair_models = {id_: FairModel(own, self._contention) for id_, own in self._embedders.items()}

    async def embed_passages(self, model_id: str, texts: list[str], scope_id: str = "") -> Vectors:
        self._contention.note(scope_id)
        return well_formed(await self._fair_models[model_id].embed_passages(scope_id, texts))

    async def load(self, version: IndexVersion) -> None:
        await asyncio.shield(self.warm.start_loading(version))

    async def search(self, questions: list[ChannelQuery]) -> list[ChannelResult | Exception]:
        started = time.perf_counter()
        coming = _ready_or_loading(self.warm, questions)
        vectors = await self._embed_queries(questions)
        indexes = await _awaited(coming, questions)
        for index, vector in zip(indexes, vectors, strict=True):
            if isinstance(index, TakesLonger) and not isinstance(vector, Exception):
                index.query_vector = vector.tobytes()
        return [
            await _attempt(self.warm, self._answer, started, *triple)
            for triple in zip(questions, indexes, vectors, strict=True)
        ]

    async def _embed_queries(self, questions: list[ChannelQuery]) -> list[Vectors | Exception]:
        vectors: dict[int, Vectors | Exception] = {
            number: np.frombuffer(question.query_vector, np.float32)
            for number, question in enumerate(questions)
            if question.query_vector
        }
        texts_by_model: defaultdict[str, dict[int, str]] = defaultdict(dict)
        for number, question in enumerate(questions):
            self._contention.note(question.version.key.scope_id)
            if number not in vectors:
                texts_by_model[question.version.key.producer][number] = question.lookup.query

        async def embed_with(model_id: str, texts: dict[int, str]) -> None:
            try:
                if (first := questions[0]).is_hurried or len(questions) > 1:
                    matrix = await self._embedders[model_id].embed(list(texts.values()), "query")
                else:
                    matrix = await self._fair_models[model_id].embed_query(
                        first.version.key.scope_id, texts[0]
                    )
                vectors.update(zip(texts, matrix, strict=True))
            except Exception as error:
                vectors.update(dict.fromkeys(texts, error))

        await asyncio.gather(*map(embed_with, texts_by_model, texts_by_model.values()))
        return [vectors[number] for number in range(len(questions))]

    def _answer(self, question: ChannelQuery, index: VectorIndex, vector: Vectors) -> ChannelResult:
        (key, seq, _), lookup = question.version, question.lookup
        check_width(len(well_formed(vector)), key.width)
        channels = FAMILIES[key.family].channels_of("vector")
        went_without = []
        if not index.view(channels[0], seq).complete:
            went_without.append(UNEMBEDDED)
        if self._embedders[key.producer].info.latin_only and not is_mostly_latin(lookup.query):
            went_without.append(UNCOVERED_SCRIPT)
        rankings = {channel.name: index.search(channel, vector, lookup, seq) for channel in channels}
        return ChannelResult(
            rankings, tuple(went_without), query_vector=vector.tobytes() if lookup.among == () else None
        )


def _ready_or_loading(
    warm: WarmIndexes[Index], questions: list[ChannelQuery]
) -> dict[IndexVersion, Index | asyncio.Task[Index]]:
    # Oldest first, so that one load serves the later pins of its scope as well.
    versions = sorted({question.version for question in questions}, key=lambda version: version.seq)
    return {
        version: warm.start_loading(version) if (index := warm.ready(version)) is None else index
        for version in versions
    }


async def _awaited(
    coming: dict[IndexVersion, Index | asyncio.Task[Index]], questions: list[ChannelQuery]
) -> list[Index | Exception]:
    if loads := [own for own in coming.values() if isinstance(own, asyncio.Task) and not own.done()]:
        patience = HURRY_SECONDS * min(len(loads), MOST_LOADS_WAITED_FOR)
        await asyncio.wait(loads, timeout=patience if questions[0].is_hurried else None)

    def outcome(question: ChannelQuery) -> Index | Exception:
        if isinstance(own := coming[question.version], asyncio.Task) and not own.done():
            return TakesLonger()
        try:
            index = own.result() if isinstance(own, asyncio.Task) else own
        except Exception as error:
            return error
        return TakesLonger() if question.is_hurried and index.is_slow else index

    return list(map(outcome, questions))


async def _attempt(
    warm: WarmIndexes[Index],
    answer: Callable[..., ChannelResult],
    started: float,
    question: ChannelQuery,
    index: Index | Exception,
    *more: object,
) -> ChannelResult | Exception:
    """One search's failure must not fail the others in its group."""
    if isinstance(index, Exception):
        return index
    if more and isinstance(more[0], Exception):
        return more[0]
    try:
        if not (index.is_slow or question.is_heavy):
            findings = answer(question, index, *more)
        else:
            await (lock := warm.exclusive(index)).acquire()
            thread = asyncio.create_task(
                COMPUTING.run(question.version.key.scope_id, answer, question, index, *more)
            )
            thread.add_done_callback(lambda _: lock.release())  # it runs on if the caller leaves
            findings = await asyncio.shield(thread)
        return findings._replace(seconds=time.perf_counter() - started)
    except Exception as error:
        return error
