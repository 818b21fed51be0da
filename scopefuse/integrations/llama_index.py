"""A scope as a LlamaIndex retriever."""

from collections.abc import Mapping
from typing import Any, Unpack

from llama_index.core.callbacks import CallbackManager
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode
from llama_index.core.vector_stores import FilterCondition, FilterOperator, MetadataFilter, MetadataFilters

from scopefuse.client.clients import AsyncClient, Client
from scopefuse.client.errors import invalid_argument
from scopefuse.client.exchange import Operation
from scopefuse.client.memories import Hit, Where
from scopefuse.integrations.connection import Connection
from scopefuse.integrations.documents.conversion import as_document
from scopefuse.integrations.documents.filters import all_of, any_of, comparison, negated, where_of
from scopefuse.integrations.documents.operations import SearchOptions, checked_count, checked_options, nearest

# On a list, the server's tests hold if any element passes.
OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.IN: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.ANY: "$in",
    FilterOperator.CONTAINS: "$eq",
}


class ScopefuseRetriever(BaseRetriever):
    """The best memories of a scope, as nodes with scores from 0 to 1.

    `filters` are LlamaIndex's, or a dictionary such as `{"year": {"$gte": 2026}}`.
    """

    def __init__(
        self,
        client: Client | AsyncClient,
        scope: str,
        similarity_top_k: int = 5,
        filters: MetadataFilters | Mapping[str, Any] | None = None,
        *,
        callback_manager: CallbackManager | None = None,
        **options: Unpack[SearchOptions],
    ) -> None:
        super().__init__(callback_manager)
        self.scope = scope
        self.similarity_top_k = checked_count(similarity_top_k, "similarity_top_k")
        self._connection = Connection(client)
        self._where = (
            _where(filters) if isinstance(filters, MetadataFilters) else where_of(filters or {}, "filters")
        )
        self._options = checked_options(options)

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return self._connection.run(self._search(query_bundle.query_str))

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        return await self._connection.run_async(self._search(query_bundle.query_str))

    def _search(self, query: str) -> Operation[list[NodeWithScore]]:
        hits = yield from nearest(self.scope, query, self.similarity_top_k, self._where, self._options)
        return list(map(self._node, hits))

    def _node(self, hit: Hit) -> NodeWithScore:
        document = as_document(hit)
        # LlamaIndex drops a node whose id it has seen, and another scope may use the same ids.
        id_ = hit.id if hit.scope == self.scope else f"{hit.scope}/{hit.id}"
        return NodeWithScore(
            node=TextNode(id_=id_, text=document.content or "", metadata=document.metadata), score=hit.score
        )


def _where(filters: MetadataFilters) -> Where:
    parts = [_where(part) if isinstance(part, MetadataFilters) else _test(part) for part in filters.filters]
    if not parts or filters.condition in (FilterCondition.AND, None):
        return all_of(parts)
    return any_of(parts) if filters.condition == FilterCondition.OR else negated(any_of(parts))


def _test(test: MetadataFilter) -> Where:
    key = test.key.replace(".", "\\.")  # LlamaIndex's keys are flat
    if test.operator in OPERATORS:
        return comparison(key, OPERATORS[test.operator], test.value)
    if test.operator == FilterOperator.ALL:
        values = test.value if isinstance(test.value, list) else [test.value]
        return all_of(comparison(key, "$eq", value) for value in values)
    raise invalid_argument("filters", f"scopefuse has no operator {test.operator.value!r}")
