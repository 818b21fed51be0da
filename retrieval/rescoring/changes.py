"""Putting a newer value of a fact before the outdated ones, or after them for a question about what held before."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from retrieval.rescoring.facts import fact_in, replaces
from retrieval.rescoring.traits import Traits

MARGIN = 0.01  # by which one sum is put beyond another
MOST_OUTDATED = 3  # of the best candidates, whose newer values are looked for
LEAST_COVERAGE = 0.25
AS_MUCH = 0.85  # of the coverage; a variant of a word counts for a little less
ONE_WORD_APART = 2  # bits of the sketches
TOGETHER = 10**6  # microseconds within which a thread without authors is one document


class Rival(NamedTuple):
    """A candidate, as far as it matters here."""

    traits: Traits
    total: float
    coverage: float
    author_prior: float


def may_hold_a_change(records: Sequence[Traits]) -> bool:
    """A quick test, which most searches fail."""
    facts = [each for each in records if each.sketch]
    return any(_is_newer_and_alike(new, old) for old in facts[:MOST_OUTDATED] for new in facts)


def _is_newer_and_alike(new: Traits, old: Traits) -> bool:
    return (old.sketch & ~new.sketch).bit_count() <= old.most_bits_of_a_value and new.order > old.order


def shifts_for_changes(
    query: str, wants_earlier: bool, rivals: Sequence[Rival], text_of: Callable[[int], str]
) -> dict[int, float]:
    """What to add to the sums of candidates that are best first, so that the value which is asked for leads."""
    facts = [at for at, rival in enumerate(rivals) if rival.traits.sketch]
    fact_of = functools.cache(lambda at: fact_in(text_of(at)))
    asked = functools.cache(lambda: set(fact_in(query).kinds))
    may_name_the_new = wants_earlier and "before " in query  # `before she joined Arden`
    totals = [rival.total for rival in rivals]
    enough = AS_MUCH * max((rivals[at].coverage for at in facts), default=0)
    for old in (at for at in facts[:MOST_OUTDATED] if rivals[at].coverage >= enough or may_name_the_new):
        newer = [
            new
            for new in facts
            if _may_replace(rivals[new], rivals[old])
            and replaces(
                fact_of(new),
                fact_of(old),
                asked(),
                _holds_as_much(rivals[new], rivals[old]),
                may_name_the_new,
            )
        ]
        passed = totals[old]
        # From the oldest, so that a third value passes the second.
        for new in sorted(newer, key=lambda at: rivals[at].traits.order):
            totals[new] = passed = (
                min(totals[new], passed - MARGIN) if wants_earlier else max(totals[new], passed + MARGIN)
            )
    return {at: total - rivals[at].total for at, total in enumerate(totals) if total != rivals[at].total}


def _holds_as_much(new: Rival, old: Rival) -> bool:
    return new.coverage >= AS_MUCH * old.coverage


def _may_replace(new: Rival, old: Rival) -> bool:
    """As far as can be told without their texts."""
    newer, older = new.traits, old.traits
    if not _is_newer_and_alike(newer, older):
        return False
    is_asked_about = old.coverage >= LEAST_COVERAGE and (newer.tells_of_a_change or _holds_as_much(new, old))
    if not (is_asked_about or (older.sketch ^ newer.sketch).bit_count() <= ONE_WORD_APART):
        return False
    is_one_document = newer.thread is not None and newer.thread == older.thread and newer.author is None
    if is_one_document and newer.order[0] - older.order[0] < TOGETHER:
        return False
    is_of_another_speaker = newer.author != older.author and (newer.is_first_person or older.is_first_person)
    return (
        newer.repeat_key != older.repeat_key
        and new.author_prior >= old.author_prior
        and not is_of_another_speaker
    )
