"""Listing the namespaces that hold an item."""

from itertools import takewhile

from langgraph.store.base import ListNamespacesOp, MatchCondition

from scopefuse.client.errors import invalid_argument
from scopefuse.client.exchange import Operation
from scopefuse.integrations.langgraph.items import IS_AN_ITEM
from scopefuse.integrations.langgraph.naming import Namespace
from scopefuse.integrations.langgraph.walking import Walk

WILDCARD = "*"
DIRECTIONS = {"prefix": 1, "suffix": -1}


def list_namespaces(store: str, op: ListNamespacesOp) -> Operation[list[Namespace]]:
    conditions = op.match_conditions or ()
    if any(condition.match_type not in DIRECTIONS for condition in conditions):
        raise invalid_argument("match_type", "must be 'prefix' or 'suffix'")
    found: dict[Namespace, None] = {}

    def is_wanted(namespace: Namespace) -> bool:
        return namespace[: op.max_depth] not in found and all(_matches(namespace, c) for c in conditions)

    walk = Walk(store, _fixed_labels(conditions, "prefix"), _fixed_labels(conditions, "suffix"))
    while not walk.is_done and len(found) < op.offset + op.limit:
        holdings = yield from walk.step(IS_AN_ITEM, is_wanted)
        found |= dict.fromkeys(holding.namespace[: op.max_depth] for holding in holdings)
        if found and len(last := next(reversed(found))) == op.max_depth:
            walk.leave(last)
    return list(found)[op.offset : op.offset + op.limit]


def _fixed_labels(conditions: tuple[MatchCondition, ...], end: str) -> Namespace:
    """Those that every match has at that end."""
    direction = DIRECTIONS[end]
    inwards = next((path[::direction] for type_, path in conditions if type_ == end), ())
    return tuple(takewhile(WILDCARD.__ne__, inwards))[::direction]


def _matches(namespace: Namespace, condition: MatchCondition) -> bool:
    direction = DIRECTIONS[condition.match_type]
    pairs = zip(namespace[::direction], condition.path[::direction], strict=False)
    return len(namespace) >= len(condition.path) and all(want in (label, WILDCARD) for label, want in pairs)
