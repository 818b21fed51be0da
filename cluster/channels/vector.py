"""The vector channels: embed the query, and rank by cosine. They hold the models, so they also embed for writes."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.channels.base import ChannelRequest, Channels, LocalChannels
from cluster.channels.loading import IndexKey, IndexType, VectorTableRef
from cluster.channels.warm import WarmIndexes
from cluster.concurrency.fair_semaphore import Contention
from cluster.failpoints import failpoint
from cluster.models.calibration import UnrelatedCosines
from cluster.models.embedders.base import Embedder
from cluster.models.embedding import Embedders, Embedding, Vectors, check_width, well_formed
from cluster.models.fair_model import FairModel
from cluster.store import Store
from cluster.store.vector_tables import IndexedVectors
from retrieval.index.hashing import Strings
from retrieval.index.vectors import VectorIndex
from retrieval.query import OWN_CANDIDATES
from retrieval.ranking import ChannelResult
from schemas.families import FAMILIES

UNEMBEDDED = "unembedded-records"
UNCOVERED_RECORDS = "record-script"


class EmbeddingChannels(Channels, Embedding, Protocol):
    """What the engine needs of `VectorChannels`, wherever they run."""


class VectorChannels(LocalChannels[VectorIndex], Embedders):
    def __init__(self, store: Store, cache_bytes: int, embedders: Sequence[Embedder]) -> None:
        super().__init__(embedders)
        attach = functools.partial(_attach_table, store, cache_bytes // 2)
        latin_only = {model.info.id for model in embedders if model.info.latin_only}
        index_type = IndexType(
            "model",
            "vectors",
            lambda key: VectorIndex(key.width or 0),
            _stack,
            attach,
            lambda key: key.producer in latin_only,
        )
        self._unrelated = {model.info.id: UnrelatedCosines(model) for model in embedders}
        self.indexes = WarmIndexes(store, index_type, cache_bytes)
        self._contention = Contention()
        self._fair_models = {model.info.id: FairModel(model, self._contention) for model in embedders}

    async def embed_passages(self, model_id: str, texts: list[str], scope_id: str = "") -> Vectors:
        self._contention.note(scope_id)
        return well_formed(await self._fair_models[model_id].embed_passages(scope_id, texts))

    async def _prepare(self, requests: list[ChannelRequest]) -> list[ChannelRequest | Exception]:
        """Gives each request its query's vector, with one call to each model."""
        prepared: list[ChannelRequest | Exception] = list(requests)
        positions_by_model: defaultdict[str, list[int]] = defaultdict(list)
        for position, request in enumerate(requests):
            self._contention.note(request.version.key.scope_id)
            if not request.query_vector:
                positions_by_model[request.version.key.producer].append(position)

        async def embed(model_id: str, positions: list[int]) -> None:
            scope_id = requests[0].version.key.scope_id
            texts = [requests[position].query.text for position in positions]
            try:
                if requests[0].is_batched or len(set(texts)) > 1:
                    matrix = await self._embedders[model_id].embed(texts, "query")
                else:  # one search, of one scope or several
                    matrix = await self._fair_models[model_id].embed_query(scope_id, texts[0])
                    matrix = matrix.repeat(len(texts), axis=0)
                for position, vector in zip(positions, matrix, strict=True):
                    prepared[position] = requests[position]._replace(query_vector=vector.tobytes())
            except Exception as error:
                for position in positions:
                    prepared[position] = error

        await asyncio.gather(*map(embed, positions_by_model, positions_by_model.values()))
        return [await self._calibrated(request) for request in prepared]

    async def _calibrated(self, request: ChannelRequest | Exception) -> ChannelRequest | Exception:
        if isinstance(request, Exception) or not request.query.wants_signals:
            return request
        if (unrelated := self._unrelated.get(request.version.key.producer)) is None:  # given vectors
            return request
        try:
            cosine = await unrelated.like(request.query.text)
        except Exception as error:
            return error
        return request._replace(query=request.query._replace(unrelated_cosine=cosine))

    def _search_index(self, request: ChannelRequest, index: VectorIndex) -> ChannelResult:
        key, seq, query = request.version.key, request.version.seq, request.query
        vector = well_formed(np.frombuffer(request.query_vector or b"", np.float32))
        check_width(len(vector), key.width)
        channels = FAMILIES[key.family].channels_of("vector")
        view = index.view(channels[0], seq, query.clock)
        degraded = (UNEMBEDDED,) * (not view.complete) + (UNCOVERED_RECORDS,) * view.has_uncovered
        rankings = {channel.name: index.search(channel, vector, query, seq) for channel in channels}
        for_second_call = (
            request.query_vector
            if query.wants_distribution and query.distribution_ids == OWN_CANDIDATES
            else None
        )
        return ChannelResult(rankings, degraded, query_vector=for_second_call)


def _stack(vectors: pa.Array) -> Vectors:
    """The vectors as one flat array, without a copy: a binary array's values lie end to end."""
    if not len(vectors):
        return np.empty(0, np.float32)
    _, offsets, values = vectors.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[vectors.offset, vectors.offset + len(vectors)]]
    return np.frombuffer(values[start:end], "<f4")


def _attach_table(
    store: Store, most_bytes: int, index: VectorIndex, key: IndexKey, vector_table: VectorTableRef
) -> None:
    """Opens a huge scope's vector table, and tells the index which passage each of its rows is."""
    assert vector_table.name and key.width
    failpoint("vector_table.before_open")
    table = IndexedVectors(store.table(vector_table.name), key.width, vector_table.rows, most_bytes)
    documents, parts = [], []
    for keys in table.key_columns():
        ids = pc.if_else(pc.equal(keys["family"], key.family), keys["artifact_id"], "")
        known = index.timeline.documents_at(
            vector_table.seq, Strings.in_column(ids.combine_chunks()), keys["revision"].to_numpy()
        )
        documents.append(known)
        parts.append(keys["part"].to_numpy())
    index.attach_table(table, vector_table.seq, np.concatenate(documents), np.concatenate(parts))
