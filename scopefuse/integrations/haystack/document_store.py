"""The document store. Each method is written once, and offered with and without `_async`."""

import functools
import json
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

import httpx
from haystack import Document, default_to_dict
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy
from haystack.utils import Secret

from scopefuse.client.clients import AsyncClient, Client
from scopefuse.client.errors import ConflictError, NotFoundError
from scopefuse.client.exchange import Operation, Page
from scopefuse.client.memories import IfExists, Memory
from scopefuse.client.operations import adding, changing, reading, scoping
from scopefuse.integrations.connection import Connection, all_pages
from scopefuse.integrations.documents.conversion import as_changes, as_document
from scopefuse.integrations.documents.operations import SearchOptions, checked_count, delete_ids, nearest
from scopefuse.integrations.haystack.conversion import document_of, memory_of
from scopefuse.integrations.haystack.filters import Filters, raising_filter_errors, where_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

IF_EXISTS: dict[DuplicatePolicy, IfExists] = {
    DuplicatePolicy.NONE: "refuse",
    DuplicatePolicy.FAIL: "refuse",
    DuplicatePolicy.SKIP: "skip",
    DuplicatePolicy.OVERWRITE: "replace",
}
TYPE_NAMES = {bool: "boolean", int: "int", float: "float"}


def _both_ways(
    operation: Callable[Concatenate["ScopefuseDocumentStore", Arguments], Operation[Result]],
) -> tuple[
    Callable[Concatenate["ScopefuseDocumentStore", Arguments], Result],
    Callable[Concatenate["ScopefuseDocumentStore", Arguments], Coroutine[Any, Any, Result]],
]:
    @functools.wraps(operation)
    def blocking(
        self: "ScopefuseDocumentStore", /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        with raising_filter_errors():
            return self._connection.run(operation(self, *arguments, **options))

    @functools.wraps(operation)
    async def awaitable(
        self: "ScopefuseDocumentStore", /, *arguments: Arguments.args, **options: Arguments.kwargs
    ) -> Result:
        with raising_filter_errors():
            return await self._connection.run_async(operation(self, *arguments, **options))

    return blocking, awaitable


class ScopefuseDocumentStore:
    """The server embeds the documents, so a pipeline needs no embedder.

    A saved pipeline never holds the client's key. Once loaded, it reads the environment variable `token_variable`.
    """

    def __init__(
        self, client: Client | AsyncClient, scope: str, *, token_variable: str = "SCOPEFUSE_TOKEN"
    ) -> None:
        self.scope = scope
        self._connection = Connection(client)
        self._token = Secret.from_env_var(token_variable)

    def to_dict(self) -> dict[str, Any]:
        client = self._connection.client._arguments
        return default_to_dict(
            self,
            url=str(httpx.URL(client["url"]).copy_with(userinfo=b"")),
            token=None if client["token"] is None else self._token.to_dict(),
            timeout=client["timeout"],
            retries=client["retries"],
            scope=self.scope,
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        client = dict(data["init_parameters"])
        scope, saved_token = client.pop("scope"), client.pop("token", None)
        token = Secret.from_dict(saved_token) if saved_token else None
        store = cls(Client(**client, token=token.resolve_value() if token else None), scope)
        store._token = token or store._token
        return store

    def _write(
        self, documents: list[Document], policy: DuplicatePolicy = DuplicatePolicy.NONE
    ) -> Operation[int]:
        """Returns how many were written. Without a policy, a known id is a `DuplicateDocumentError`."""
        if not (
            isinstance(documents, list | tuple) and all(isinstance(each, Document) for each in documents)
        ):
            raise ValueError("documents: must be a list of Haystack's Document")
        if_exists, numbers = IF_EXISTS[DuplicatePolicy(policy)], dict[str, int]()
        for number, document in enumerate(documents):
            if if_exists == "replace" or document.id not in numbers:
                numbers[document.id] = number
            elif if_exists == "refuse":
                raise DuplicateDocumentError(f"documents.{number} repeats the id {document.id!r}")
        memories = [
            (number, memory_of(documents[number], f"documents.{number}")) for number in numbers.values()
        ]
        try:
            written = yield from adding.store(self.scope, memories, "documents", if_exists)
        except ConflictError as error:
            raise DuplicateDocumentError(str(error)) from error
        return len(documents if if_exists == "replace" else written)

    def _filter(self, filters: Filters | None = None) -> Operation[list[Document]]:
        """The documents that match, in the order of their first writing."""
        memories = yield from all_pages(reading.list_(self.scope, where_of(filters), order="created"))
        return list(map(document_of, memories))

    def _count(self, filters: Filters | None = None) -> Operation[int]:
        return reading.count(self.scope, where_of(filters))

    def _search(
        self, query: str, filters: Filters | None = None, top_k: int = 10, **options: Unpack[SearchOptions]
    ) -> Operation[list[Document]]:
        """The best documents first, each with a score from 0 to 1."""
        hits = yield from nearest(
            self.scope, query, checked_count(top_k, "top_k"), where_of(filters), options
        )
        return list(map(document_of, hits))

    def _update(self, filters: Filters, meta: dict[str, Any]) -> Operation[int]:
        """Set these keys in every document that matches, all or none. None removes a key."""
        return changing.update(self.scope, where=where_of(filters), **as_changes(meta, "meta"))

    def _delete(self, document_ids: list[str]) -> Operation[None]:
        return delete_ids(self.scope, document_ids, where={})

    def _delete_by_filter(self, filters: Filters) -> Operation[int]:
        return changing.delete_where(self.scope, where_of(filters))

    def _delete_all(self, recreate_index: bool = False) -> Operation[None]:
        """Erase every memory of the scope. `recreate_index` erases its settings too, and needs an admin's key."""
        if recreate_index:
            with suppress(NotFoundError):
                yield from scoping.erase_scope(self.scope)
        else:
            yield from changing.delete_where(self.scope, {"id": {"$exists": True}})

    write_documents, write_documents_async = _both_ways(_write)
    filter_documents, filter_documents_async = _both_ways(_filter)
    count_documents, count_documents_async = _both_ways(_count)
    count_documents_by_filter, count_documents_by_filter_async = _both_ways(_count)
    search, search_async = _both_ways(_search)
    update_by_filter, update_by_filter_async = _both_ways(_update)
    delete_documents, delete_documents_async = _both_ways(_delete)
    delete_by_filter, delete_by_filter_async = _both_ways(_delete_by_filter)
    delete_all_documents, delete_all_documents_async = _both_ways(_delete_all)

    def _distinct_values(self, filters: Filters | None) -> Operation[defaultdict[str, list[Any]]]:
        """By key of the metadata. The server has no such summary, so this reads all that match, a page at a time."""
        by_json = defaultdict[str, dict[str, Any]](dict)
        rest: Operation[Page[Memory]] | None = reading.list_(self.scope, where_of(filters), order="created")
        while rest:
            memories, rest = yield from rest
            for memory in memories:
                for key, value in as_document(memory).metadata.items():
                    if value is not None:
                        by_json[key][json.dumps(value, sort_keys=True)] = value
        return defaultdict(list, {key: list(values.values()) for key, values in by_json.items()})

    def _fields_info(self) -> Operation[dict[str, dict[str, str]]]:
        values = yield from self._distinct_values(None)
        return {key: {"type": TYPE_NAMES.get(type(own[-1]), "keyword")} for key, own in values.items()}

    def _count_unique(self, filters: Filters, metadata_fields: Iterable[str]) -> Operation[dict[str, int]]:
        values = yield from self._distinct_values(filters)
        return {key: len(values[key]) for key in (field.removeprefix("meta.") for field in metadata_fields)}

    def _min_max(self, metadata_field: str) -> Operation[dict[str, Any]]:
        """Of the field's numbers, or of its texts if it has no numbers."""
        values = (yield from self._distinct_values(None))[metadata_field.removeprefix("meta.")]
        numbers: list[Any] = [value for value in values if isinstance(value, int | float)]
        ordered = numbers or [value for value in values if isinstance(value, str)]
        return {"min": min(ordered, default=None), "max": max(ordered, default=None)}

    def _unique_values(
        self,
        metadata_field: str,
        search_term: str | None = None,
        from_: int = 0,
        size: int = 10,
        filters: Filters | None = None,
    ) -> Operation[tuple[list[Any], int]]:
        """A page of the values that hold `search_term`, whatever its case, and how many do."""
        values = (yield from self._distinct_values(filters))[metadata_field.removeprefix("meta.")]
        term = (search_term or "").casefold()
        matching = sorted((value for value in values if term in str(value).casefold()), key=str)
        return matching[from_ : from_ + size], len(matching)

    get_metadata_fields_info, get_metadata_fields_info_async = _both_ways(_fields_info)
    count_unique_metadata_by_filter, count_unique_metadata_by_filter_async = _both_ways(_count_unique)
    get_metadata_field_min_max, get_metadata_field_min_max_async = _both_ways(_min_max)
    get_metadata_field_unique_values, get_metadata_field_unique_values_async = _both_ways(_unique_values)
