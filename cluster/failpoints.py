"""Named places where a test can crash, pause or interleave the code. Nothing but a test can turn one on."""

from collections.abc import Callable

ACTIONS: dict[str, Callable[..., object]] = {}
"""By the failpoint's name. The tests' `failpoints` fixture fills it."""


def failpoint(name: str, *details: object) -> None:
    """Costs one dictionary lookup when off. The action gets the details, and may raise or block."""
    if name in ACTIONS:
        ACTIONS[name](*details)
