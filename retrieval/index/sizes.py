"""Counting the bytes that a value holds."""

import sys

DICT_SLOT_BYTES = 50  # on average, between two resizes
INT_BYTES = 32


def deep_bytes(value: object) -> int:
    """The size of nested tuples, lists and dictionaries, any of which may state its own `nbytes`."""
    if nbytes := getattr(value, "nbytes", 0):
        return int(nbytes)
    if isinstance(value, dict):
        return sys.getsizeof(value) + sum(map(deep_bytes, [*value, *value.values()]))
    return sys.getsizeof(value) + (sum(map(deep_bytes, value)) if isinstance(value, tuple | list) else 0)


def entry_bytes(key: object) -> int:
    """The size of a dictionary's entry whose value is a number."""
    return sys.getsizeof(key) + DICT_SLOT_BYTES + INT_BYTES
