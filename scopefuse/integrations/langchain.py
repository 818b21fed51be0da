"""A scope as a LangChain vector store, and as a retriever."""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, Self

from langchain_core.callbacks import AsyncCallbackManagerForRetrieverRun, CallbackManagerForRetrieverRun
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.retrievers import BaseRetriever
from langchain_core.vectorstores import VectorStore
from pydantic import Field, PrivateAttr

from scopefuse.client.clients import AsyncClient, Client
from scopefuse.client.errors import invalid_argument
from scopefuse.client.exchange import Operation
from scopefuse.client.memories import Memory, Vector, checked_id
from scopefuse.client.operations import adding, changing
from scopefuse.integrations.connection import Connection
from scopefuse.integrations.documents.conversion import PlainDocument, as_document, as_memory
from scopefuse.integrations.documents.filters import where_of
from scopefuse.integrations.documents.operations import (
    by_ids,
    checked_count,
    checked_options,
    delete_ids,
    nearest,
)

Filter = Mapping[str, Any]
Scored = list[tuple[Document, float]]

DEFAULT_K = 4


class ScopefuseVectorStore(VectorStore):
    """The server embeds the documents, unless you give an `embedding` of your own.

    A search takes a `filter` on metadata, such as `{"year": {"$gte": 2026}}`, and the `SearchOptions`.
    Its scores run from 0 to 1, and higher is better.
    """

    def __init__(self, client: Client | AsyncClient, scope: str, embedding: Embeddings | None = None) -> None:
        self.scope = scope
        self._connection = Connection(client)
        self._embedding = embedding

    @property
    def embeddings(self) -> Embeddings | None:
        return self._embedding

    # LangChain's four constructors demand an embedding, which is optional here.

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: list[str],
        embedding: Embeddings | None = None,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        client: Client | AsyncClient,
        scope: str,
        ids: list[str] | None = None,
    ) -> Self:
        store = cls(client, scope, embedding)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    async def afrom_texts(
        cls, texts: list[str], embedding: Embeddings | None = None, *args: Any, **kwargs: Any
    ) -> Self:
        return await super().afrom_texts(texts, embedding, *args, **kwargs)  # type: ignore[arg-type]

    @classmethod
    def from_documents(
        cls, documents: list[Document], embedding: Embeddings | None = None, **kwargs: Any
    ) -> Self:
        return super().from_documents(documents, embedding, **kwargs)  # type: ignore[arg-type]

    @classmethod
    async def afrom_documents(
        cls, documents: list[Document], embedding: Embeddings | None = None, **kwargs: Any
    ) -> Self:
        return await super().afrom_documents(documents, embedding, **kwargs)  # type: ignore[arg-type]

    def add_texts(
        self, texts: Iterable[str], metadatas: list[dict[str, Any]] | None = None, **kwargs: Any
    ) -> list[str]:
        """A document replaces the one of its id."""
        documents = _documents(texts, metadatas, **kwargs)
        contents = [document.content or "" for document in documents]
        vectors = self._embedding.embed_documents(contents) if self._embedding else None
        return self._connection.run(self._add(documents, vectors))

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: list[dict[str, Any]] | None = None, **kwargs: Any
    ) -> list[str]:
        documents = _documents(texts, metadatas, **kwargs)
        contents = [document.content or "" for document in documents]
        vectors = await self._embedding.aembed_documents(contents) if self._embedding else None
        return await self._connection.run_async(self._add(documents, vectors))

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(_document, self._connection.run(by_ids(self.scope, ids))))

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(_document, await self._connection.run_async(by_ids(self.scope, ids))))

    def delete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        """Erase the documents of these `ids`, or those that pass a `filter`."""
        return self._connection.run(self._delete(ids, **kwargs))

    async def adelete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        return await self._connection.run_async(self._delete(ids, **kwargs))

    def similarity_search_with_score(self, query: str, k: int = DEFAULT_K, **kwargs: Any) -> Scored:
        vector = self._embedding.embed_query(query) if self._embedding else None
        return self._connection.run(_search(self.scope, query, vector, k, **kwargs))

    async def asimilarity_search_with_score(self, query: str, k: int = DEFAULT_K, **kwargs: Any) -> Scored:
        vector = await self._embedding.aembed_query(query) if self._embedding else None
        return await self._connection.run_async(_search(self.scope, query, vector, k, **kwargs))

    _similarity_search_with_relevance_scores = similarity_search_with_score
    _asimilarity_search_with_relevance_scores = asimilarity_search_with_score

    def similarity_search(self, query: str, k: int = DEFAULT_K, **kwargs: Any) -> list[Document]:
        return _unscored(self.similarity_search_with_score(query, k, **kwargs))

    async def asimilarity_search(self, query: str, k: int = DEFAULT_K, **kwargs: Any) -> list[Document]:
        return _unscored(await self.asimilarity_search_with_score(query, k, **kwargs))

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = DEFAULT_K, **kwargs: Any
    ) -> list[Document]:
        return _unscored(self._connection.run(_search(self.scope, None, embedding, k, **kwargs)))

    def max_marginal_relevance_search(self, *_: Any, **__: Any) -> list[Document]:
        raise NotImplementedError(
            "scopefuse returns no vectors for MMR; fill=False folds repeated texts into one"
        )

    def _add(self, documents: list[PlainDocument], vectors: Sequence[Vector] | None) -> Operation[list[str]]:
        latest = {document.id: number for number, document in enumerate(documents)}
        memories = [
            (
                n,
                as_memory(documents[n], f"documents.{n}")
                | {"vector": None if vectors is None else vectors[n]},
            )
            for n in latest.values()
        ]
        yield from adding.store(self.scope, memories, "documents", "replace")
        return [document.id for document in documents]

    def _delete(self, ids: list[str] | None, filter: Filter | None = None) -> Operation[bool]:
        where = {} if filter is None else where_of(filter)
        if ids is not None:
            yield from delete_ids(self.scope, ids, where)
        elif where:
            yield from changing.delete_where(self.scope, where)
        else:
            raise invalid_argument("ids", "give ids or a filter; to delete everything, erase the scope")
        return True


class ScopefuseRetriever(BaseRetriever):
    """The `k` best documents of a scope, each with its `score` in its metadata unless that key is taken.

    Further keywords are `SearchOptions`. `invoke` takes them too, and `k` and `filter`.
    """

    client: Client | AsyncClient = Field(exclude=True)
    scope: str
    k: int = DEFAULT_K
    filter: Filter | None = None
    search_kwargs: dict[str, Any] = Field(default_factory=dict)
    _connection: Connection = PrivateAttr()

    def __init__(self, client: Client | AsyncClient, scope: str, **fields: Any) -> None:
        connection = Connection(client)
        options = {name: fields.pop(name) for name in fields.keys() - type(self).model_fields.keys()}
        super().__init__(**fields | {"client": client, "scope": scope})
        self.search_kwargs = self.search_kwargs | checked_options(options)
        self._connection = connection

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return self._connection.run(self._retrieve(query, kwargs))

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        return await self._connection.run_async(self._retrieve(query, kwargs))

    def _retrieve(self, query: str, overrides: dict[str, Any]) -> Operation[list[Document]]:
        options = {"k": self.k, "filter": self.filter, **self.search_kwargs, **overrides}
        options.pop("verbose", None)  # it is for LangChain's callbacks
        scored = yield from _search(self.scope, query, None, **options)
        for document, score in scored:
            document.metadata.setdefault("score", score)
        return _unscored(scored)


def _documents(
    texts: Iterable[str],
    metadatas: Sequence[dict[str, Any]] | None,
    ids: Sequence[str | None] | None = None,
    batch_size: int | None = None,  # LangChain's `index` sends it, but the client sizes its own parts
) -> list[PlainDocument]:
    listed = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
        raise invalid_argument("texts", "must be a list of strings")
    for name, values in (("metadatas", metadatas), ("ids", ids)):
        if values and (isinstance(values, str | Mapping) or len(values) != len(listed)):
            raise invalid_argument(name, f"must be a list with one entry for each of the {len(listed)} texts")
    return [
        PlainDocument(checked_id(id_ or str(uuid.uuid4()), f"ids.{number}"), text, metadata or {})
        for number, (text, metadata, id_) in enumerate(zip_longest(listed, metadatas or (), ids or ()))
    ]


def _search(
    scope: str, query: str | None, vector: Vector | None, k: int, filter: Filter | None = None, **options: Any
) -> Operation[Scored]:
    where = {} if filter is None else where_of(filter)
    hits = yield from nearest(scope, query, checked_count(k, "k"), where, options, vector)
    return [(_document(hit), hit.score) for hit in hits]


def _document(memory: Memory) -> Document:
    plain = as_document(memory)
    return Document(plain.content or "", id=plain.id, metadata=plain.metadata)


def _unscored(scored: Scored) -> list[Document]:
    return [document for document, _ in scored]
