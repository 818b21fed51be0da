"""The store, and its batches."""

from collections.abc import Iterable

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchOp,
    TTLConfig,
)

from scopefuse.client.clients import AsyncClient, Client
from scopefuse.client.errors import invalid_argument
from scopefuse.client.exchange import Operation
from scopefuse.client.filters import checked_label
from scopefuse.client.operations import reading
from scopefuse.integrations.connection import Connection
from scopefuse.integrations.langgraph import naming, writing
from scopefuse.integrations.langgraph.items import IS_AN_ITEM, WHOLE_VALUE, Stored, checked_paths
from scopefuse.integrations.langgraph.listing import list_namespaces
from scopefuse.integrations.langgraph.searching import search


class ScopefuseStore(BaseStore):
    """A LangGraph store that keeps each namespace in a scope of its own. Either client serves all its methods.

    `index` may name the `fields` that a query searches, by default all. `ttl` is LangGraph's `TTLConfig`.
    Stores with different `name`s share a server and see nothing of each other.
    """

    supports_ttl = True

    def __init__(
        self,
        client: Client | AsyncClient,
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        name: str = "langgraph",
    ) -> None:
        index = index or {}
        for option in index.keys() - {"fields"}:
            raise invalid_argument(f"index.{option}", "give only `fields`, since the server embeds the items")
        self._connection = Connection(client)
        self._paths = checked_paths(index.get("fields") or WHOLE_VALUE, "index.fields")
        self._name = checked_label(name, "name")
        self.ttl_config = ttl

    def scope_of(self, namespace: tuple[str, ...]) -> str:
        """The id of the namespace's scope. The ids of the namespaces below it start with this one."""
        _check_labels(namespace)
        return naming.scope_of(self._name, namespace)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._connection.run(self._batch(list(ops)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._connection.run_async(self._batch(list(ops)))

    def _batch(self, ops: list[Op]) -> Operation[list[Result]]:
        """As in `InMemoryStore`, every read sees the store as it was before the batch."""
        for op in ops:
            _check(op)
        results: list[Result] = []
        refreshed: list[Stored] = []
        for op in ops:
            match op:
                case GetOp():
                    found = yield from self._get(op)
                    results.append(found[0].item() if found else None)
                    refreshed += found if op.refresh_ttl else []
                case SearchOp():
                    found = yield from search(self._name, op)
                    results.append([stored.search_item() for stored in found])
                    refreshed += found if op.refresh_ttl else []
                case ListNamespacesOp():
                    results.append((yield from list_namespaces(self._name, op)))
                case PutOp():
                    results.append(None)
        yield from writing.refresh(self._name, refreshed)
        yield from writing.write(self._name, (op for op in ops if isinstance(op, PutOp)), self._paths)
        return results

    def _get(self, op: GetOp) -> Operation[list[Stored]]:
        where = {**IS_AN_ITEM, "id": naming.id_of(op.namespace, op.key)}  # `ids` would find a forgotten one
        memories, _ = yield from reading.list_(self.scope_of(op.namespace), where)
        return [Stored(op.namespace, memory) for memory in memories]


def _check(op: Op) -> None:
    if not isinstance(op, Op):
        raise invalid_argument("ops", f"cannot hold a {type(op).__name__}")
    if isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            _check_labels(condition.path)
    else:
        _check_labels(op.namespace_prefix if isinstance(op, SearchOp) else op.namespace)
    if isinstance(op, SearchOp) and not isinstance(op.query, str | None):
        raise invalid_argument("query", "must be a text; of a message, give `.text` and not `.content`")
    for name in ("limit", "offset", "max_depth"):
        number = getattr(op, name, 0)
        if not ((isinstance(number, int) and number >= 0) or (number is None and name == "max_depth")):
            raise invalid_argument(name, "must be a whole number, 0 or more")


def _check_labels(namespace: object) -> None:
    """`("ada")` is a text, which LangGraph would take for the labels a, d and a."""
    if not (isinstance(namespace, tuple | list) and all(isinstance(label, str) for label in namespace)):
        raise invalid_argument("namespace", "must be a tuple of texts, such as ('ada',)")
    text = "".join(namespace)
    if text != text.encode(errors="replace").decode():
        raise invalid_argument("namespace", "must be valid Unicode")
