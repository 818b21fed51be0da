"""The retriever component."""

from typing import Any, Self, Unpack

from haystack import Document, component, default_to_dict
from haystack.document_stores.types import FilterPolicy, apply_filter_policy

from scopefuse.client.errors import invalid_argument
from scopefuse.integrations.documents.operations import SearchOptions, checked_count, checked_options
from scopefuse.integrations.haystack.document_store import ScopefuseDocumentStore


@component
class ScopefuseRetriever:
    """Finds the `top_k` best documents for a query, by its words and its meaning."""

    def __init__(
        self,
        document_store: ScopefuseDocumentStore,
        filters: dict[str, Any] | None = None,
        top_k: int = 10,
        filter_policy: FilterPolicy | str = FilterPolicy.REPLACE,
        **options: Unpack[SearchOptions],
    ) -> None:
        if not isinstance(document_store, ScopefuseDocumentStore):
            raise invalid_argument("document_store", "must be a ScopefuseDocumentStore(client, scope)")
        self.document_store = document_store
        self.filters = filters
        self.top_k = checked_count(top_k, "top_k")
        self.filter_policy = FilterPolicy(filter_policy)
        self._options = checked_options(options)

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(
            self,
            document_store=self.document_store,
            filters=self.filters,
            top_k=self.top_k,
            filter_policy=self.filter_policy.value,
            **self._options,
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        arguments = dict(data["init_parameters"])
        return cls(ScopefuseDocumentStore.from_dict(arguments.pop("document_store")), **arguments)

    @component.output_types(documents=list[Document])
    def run(
        self, query: str, filters: dict[str, Any] | None = None, top_k: int | None = None
    ) -> dict[str, list[Document]]:
        return {"documents": self.document_store.search(query, **self._arguments(filters, top_k))}

    @component.output_types(documents=list[Document])
    async def run_async(
        self, query: str, filters: dict[str, Any] | None = None, top_k: int | None = None
    ) -> dict[str, list[Document]]:
        return {"documents": await self.document_store.search_async(query, **self._arguments(filters, top_k))}

    def _arguments(self, filters: dict[str, Any] | None, top_k: int | None) -> dict[str, Any]:
        filters = apply_filter_policy(self.filter_policy, self.filters, filters)
        return {"filters": filters, "top_k": self.top_k if top_k is None else top_k, **self._options}
