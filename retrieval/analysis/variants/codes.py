"""Numbers and codes, whichever separators they are typed with: `(202) 555-0143` and `2025550143`."""

import re
from collections.abc import Iterator

from retrieval.analysis.base import VARIANT_MARK, Variant

CREDIT = 0.9
MOST_GROUPS = 10  # more are a list of numbers
SHORTEST_NUMBER, SHORTEST_CODE = 6, 5  # characters

_GROUP = r"(?:(?=[A-Za-z]{0,16}[0-9])[A-Za-z0-9]{1,32}|[A-Z]{1,4}|[a-z]{1,4}(?=[-_][0-9]))(?![A-Za-z0-9])"
# A dot beside a lone digit belongs to a version or a fraction.
_SEPARATOR = r"(?:[-_/ –]|\) ?|\)-| \(| - |(?<=\d\d)\.(?=\d\d))"
_CODE = re.compile(rf"(?<![A-Za-z0-9])(?<![0-9]\.){_GROUP}(?:{_SEPARATOR}{_GROUP})*(?!\.[0-9])")
_BETWEEN_GROUPS = re.compile("[^a-z0-9]+")
_DIGIT = re.compile("[0-9]")


def solid_tokens(text: str) -> list[str]:
    """For a document. A code that is written solid is stored as any word is."""
    return [
        VARIANT_MARK + joined for _, groups in _codes(text) for joined in _solids(groups, fewest_groups=2)
    ]


def solid_variants(text: str) -> Iterator[tuple[str, list[Variant]]]:
    """For a query: each code, with its variants. A part of it counts by its share of the characters."""
    for code, groups in _codes(text):
        length = sum(map(len, groups))
        yield (
            code,
            [
                Variant((mark + joined,), CREDIT * len(joined) / length)
                for joined in _solids(groups, fewest_groups=1)
                for mark in ("", VARIANT_MARK)
                if len(joined) == length or joined not in groups
            ],
        )


def solid(code: str) -> str:
    return _BETWEEN_GROUPS.sub("", code.lower())


def _codes(text: str) -> Iterator[tuple[str, list[str]]]:
    for code in _CODE.findall(text) if _DIGIT.search(text) else ():
        if len(groups := _BETWEEN_GROUPS.split(code.lower())) <= MOST_GROUPS:
            yield code, groups


def _solids(groups: list[str], fewest_groups: int) -> list[str]:
    """All the groups together, and without some at one end, such as a country's prefix or an extension."""
    counts = range(len(groups), fewest_groups - 1, -1)
    solids = dict.fromkeys("".join(part) for count in counts for part in (groups[-count:], groups[:count]))
    return [
        joined
        for joined in solids
        if len(joined) >= (SHORTEST_NUMBER if joined.isdigit() else SHORTEST_CODE) and not joined.isalpha()
    ]
