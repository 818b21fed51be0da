"""Putting a newer value of a fact before the outdated ones, or after them for a question about what held before."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from retrieval.rescoring.facts import Fact, fact_in, replaces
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


def newer_and_alike(records: Mapping[int, Traits]) -> dict[int, list[int]]:
    """For the best few facts, the newer ones with nearly all their words. A quick test, which most searches fail."""
    facts = [(at, each.sketch, each.order) for at, each in records.items() if each.sketch]
    alike = {}
    for old, sketch, order in facts[:MOST_OUTDATED]:
        most = records[old].most_bits_of_a_value
        if newer := [at for at, own, its in facts if its > order and (sketch & ~own).bit_count() <= most]:
            alike[old] = newer
    return alike


def shifts_for_changes(
    query: str,
    wants_earlier: bool,
    alike: Mapping[int, list[int]],
    rivals: Mapping[int, Rival],
    best_coverage: float,
    text_of: Callable[[int], str],
) -> dict[int, float]:
    """What to add to the sums of the candidates that are `alike`, so that the value which is asked for leads."""
    facts: dict[int | None, Fact] = {}

    def fact_of(at: int | None) -> Fact:
        """None is the query."""
        return facts.get(at) or facts.setdefault(at, fact_in(query if at is None else text_of(at)))

    may_name_the_new = wants_earlier and "before " in query  # `before she joined Arden`
    totals = {at: rival.total for at, rival in rivals.items()}
    for old, others in alike.items():
        if rivals[old].coverage < AS_MUCH * best_coverage and not may_name_the_new:
            continue
        newer = [
            new
            for new in others
            if _may_replace(rivals[new], rivals[old])
            and replaces(
                fact_of(new),
                fact_of(old),
                set(fact_of(None).kinds),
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
    return {at: total - rivals[at].total for at, total in totals.items() if total != rivals[at].total}


def _holds_as_much(new: Rival, old: Rival) -> bool:
    return new.coverage >= AS_MUCH * old.coverage


def _may_replace(new: Rival, old: Rival) -> bool:
    """As far as can be told without their texts."""
    newer, older = new.traits, old.traits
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
