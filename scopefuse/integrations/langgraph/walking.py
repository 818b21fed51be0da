"""Going through the namespaces under a prefix, in order, and no further than the caller needs."""

from collections.abc import Callable
from typing import NamedTuple

from scopefuse.client.exchange import Operation
from scopefuse.client.memories import Where
from scopefuse.client.operations import reading, scoping
from scopefuse.integrations.langgraph import naming
from scopefuse.integrations.langgraph.items import IS_AN_ITEM, namespace_in
from scopefuse.integrations.langgraph.naming import KEPT_HEAD, KEPT_TAIL, Namespace

FIRST_STEP = 16  # scopes; the server loads each to count in it


class Holding(NamedTuple):
    namespace: Namespace
    scope: str
    matches: int


class Walk:
    """`suffix` only spares it namespaces that cannot end so."""

    def __init__(self, store: str, prefix: Namespace, suffix: Namespace = ()) -> None:
        self._store, self._prefix = store, prefix
        self._head = naming.path_of((store, *prefix))[:KEPT_HEAD]
        self._tail = naming.path_of(suffix)[-KEPT_TAIL:]
        self._after, self._step = "", FIRST_STEP
        self.is_done = self._has_met_any = False

    def step(
        self, where: Where, is_wanted: Callable[[Namespace], bool] = lambda _: True
    ) -> Operation[list[Holding]]:
        """Of the next few namespaces, the wanted ones in which an item passes `where`."""
        scopes = {}
        for scope in (yield from self._next_scopes()):
            namespace = yield from self._namespace_of(scope)
            if namespace is not None and namespace[: len(self._prefix)] == self._prefix:
                scopes[namespace] = scope
        self._has_met_any |= bool(scopes)
        if self.is_done and self._prefix and not self._has_met_any:
            yield from self._require_access()
        wanted = sorted(filter(is_wanted, scopes))
        counts = yield from reading.counts([scopes[namespace] for namespace in wanted], where)
        holdings = (Holding(namespace, scopes[namespace], counts[scopes[namespace]]) for namespace in wanted)
        return [holding for holding in holdings if holding.matches]

    def leave(self, branch: Namespace) -> None:
        """Skips what is left of the namespaces that start so."""
        path = naming.path_of((self._store, *branch))
        if len(path) <= KEPT_HEAD and self._after.startswith(path):
            self._after, self._step = path.removesuffix(naming.END) + naming.PAST_END, FIRST_STEP

    def _next_scopes(self) -> Operation[list[str]]:
        scopes, has_more = yield from scoping.scopes_after(self._after, self._head, self._tail, self._step)
        # Past the kept head, ids do not sort as namespaces do. So all that share one come together.
        has_ties = has_more and len(scopes[-1]) >= KEPT_HEAD
        while has_ties:
            tied, has_ties = yield from scoping.scopes_after(scopes[-1], scopes[-1][:KEPT_HEAD], self._tail)
            scopes += tied
        if has_more:
            self._after, self._step = scopes[-1], min(2 * self._step, scoping.PAGE)
        self.is_done = not has_more
        return scopes

    def _require_access(self) -> Operation[None]:
        """A listing leaves out what the key does not open, which must not pass for an empty namespace."""
        if self._tail:
            with_any_suffix, _ = yield from scoping.scopes_after("", self._head, limit=1)
            if with_any_suffix:
                return
        yield from reading.count(naming.scope_of(self._store, self._prefix))

    def _namespace_of(self, scope: str) -> Operation[Namespace | None]:
        """None for a scope that the store did not name."""
        if naming.is_shortened(scope):
            memories, _ = yield from reading.list_(scope, IS_AN_ITEM, limit=1)
            namespace = namespace_in(memories[0]) if memories else ()
        else:
            namespace = naming.spelled_namespace(scope)
        return namespace if naming.scope_of(self._store, namespace) == scope else None
