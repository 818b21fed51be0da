"""Reading a scope's memories by a filter: a page of them, the ones around some, or their size. All of it blocks."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from cluster.catalog.catalog import Catalog
from cluster.catalog.heads import Head
from cluster.catalog.memory_table import THREAD_FIELDS, SortKey, fields_of_order
from schemas.api.memories import DEFAULT_ORDER, State
from schemas.api.where import Condition, fields_in
from schemas.families import ATOMIC
from schemas.fields import artifact_id_of, clock
from schemas.storage.records import ACTIVE, FORGOTTEN

PAGE_BYTES = 16 * 2**20  # past which a page of long texts ends early


class HeadPage(NamedTuple):
    heads: list[Head]
    matches: int
    last: SortKey | None
    """None if no page follows."""


class Neighbours(NamedTuple):
    """As artifacts' ids, the nearest first."""

    before: list[str]
    after: list[str]


class Size(NamedTuple):
    memories: int
    forgotten: int
    text_bytes: int


def size_of(catalog: Catalog) -> Size:
    # With the columns that a listing needs, so that one which follows does not read the scope again.
    with catalog.memory_table(fields_of_order(DEFAULT_ORDER)) as table:
        unexpired, forgotten = table.passing(None, clock(), with_forgotten=True), table.forgotten()
        active = unexpired & ~forgotten
        return Size(int(active.sum()), int((unexpired & forgotten).sum()), table.text_bytes(active))


def page_of(
    catalog: Catalog,
    where: Condition | None,
    ids: list[str] | None,
    state: State | None,
    order: str,
    after: SortKey | None,
    limit: int,
    offset: int,
) -> HeadPage:
    """Without a state, memories in either pass."""
    # Under the catalog's lock, so that each head is still the one that passed.
    with catalog.memory_table(fields_in(where) | fields_of_order(order)) as table, catalog.lock:
        table.catch_up()
        passing = table.passing(where, clock(), with_forgotten=state != ACTIVE)
        if state == FORGOTTEN:
            passing &= table.forgotten()
        if ids is not None:
            passing &= table.named(list(map(artifact_id_of, ids)))
        keys = table.page(passing, order, after, offset + limit + 1, offset)
        numbers = {artifact_id_of(key[-1]): number for number, key in enumerate(keys[:limit])}
        heads, room, shown = [], PAGE_BYTES, len(numbers)
        for id_, head in (
            pair for some in table.heads.walk(ATOMIC.name, list(numbers), True) for pair in some.items()
        ):
            heads.append(head)
            if (room := room - len(head.body)) < 0:
                shown = numbers[id_] + 1
                break
    return HeadPage(heads, int(passing.sum()), keys[shown - 1] if shown < len(keys) else None)


def count_of(catalog: Catalog, where: Condition | None) -> int:
    with catalog.memory_table(fields_in(where)) as table:
        return int(table.passing(where, clock()).sum())


def neighbours_of(
    catalog: Catalog, threads: Mapping[str, Collection[str]], where: Condition | None, count: int
) -> tuple[dict[str, Neighbours], dict[str, Head]]:
    """For these artifacts of each thread, the nearest that pass; and those heads."""
    found = {}
    with catalog.memory_table(fields_in(where) | THREAD_FIELDS) as table, catalog.lock:
        table.catch_up()
        passing = table.passing(where, clock())
        for name, artifact_ids in threads.items():
            rows = table.thread(passing, name)
            for at in table.named(artifact_ids)[rows].nonzero()[0].tolist():
                start = max(0, at - count)
                ids = table.artifact_ids(rows[start : at + count + 1])
                found[ids[at - start]] = Neighbours(ids[: at - start][::-1], ids[at - start + 1 :])
        wanted = {id_ for neighbours in found.values() for side in neighbours for id_ in side}
        return found, table.heads.fetch(ATOMIC.name, wanted)
