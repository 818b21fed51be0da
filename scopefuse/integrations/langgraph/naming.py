"""The scope of a namespace, and the id of a key. Stored items depend on both, so neither may change.

A namespace's path is the store's name and the labels, each escaped and ended by `+`, as in `langgraph+users+ada+`.
Paths sort as their namespaces do, and start with the paths of their prefixes.
"""

import hashlib
import json
import re
from collections.abc import Iterable

from scopefuse.client.exchange import LONGEST_NAME

Namespace = tuple[str, ...]

END, PAST_END = "+", ","
# Each mark sorts where the characters do that it stands for, and `END` before everything in a label.
MARKS = {",": range(0x2D), ".": range(0x2E, 0x30), "~": range(0x7E, 0xA0)}
ESCAPES = {code: f"{mark}{code:02X}" for mark, codes in MARKS.items() for code in codes}
ESCAPED = re.compile(r"[,.~]([0-9A-F]{2})")

DIGEST_LENGTH, KEPT_TAIL = 32, 64
KEPT_HEAD = LONGEST_NAME - DIGEST_LENGTH - KEPT_TAIL


def path_of(labels: Iterable[str]) -> str:
    return "".join(label.translate(ESCAPES) + END for label in labels)


def scope_of(store: str, namespace: Namespace) -> str:
    """Its path. Of one that is too long, a digest replaces the middle."""
    path = path_of((store, *namespace))
    return path if len(path) < LONGEST_NAME else path[:KEPT_HEAD] + _digest(path) + path[-KEPT_TAIL:]


def is_shortened(scope: str) -> bool:
    return len(scope) == LONGEST_NAME


def spelled_namespace(scope: str) -> Namespace:
    """For a scope that is not shortened."""
    labels = scope.split(END)[1:-1]
    return tuple(ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), label) for label in labels)


def id_of(namespace: Namespace, key: str) -> str:
    """Unique across namespaces, so that a search of several can leave out the items that it has seen."""
    return _digest([*namespace, key])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:DIGEST_LENGTH]
