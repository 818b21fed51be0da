"""Counting the bytes that a value holds."""

import sys

DICT_SLOT_BYTES = 50  # on average, between two resizes
INT_BYTES = 32


def deep_bytes(value: object) -> int:
    """The size of nested tuples, lists and dictionaries, whose leaves may state their own `nbytes`."""
    if isinstance(value, dict):
        return sys.getsizeof(value) + sum(map(deep_bytes, [*value, *value.values()]))
    if isinstance(value, tuple | list):
        return sys.getsizeof(value) + sum(map(deep_bytes, value))
    return getattr(value, "nbytes", 0) or sys.getsizeof(value)


def entry_bytes(key: object) -> int:
    """The size of a dictionary's entry whose value is a number."""
    return sys.getsizeof(key) + DICT_SLOT_BYTES + INT_BYTES
