"""Which run of a replay won, if the queries are enough to tell."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from retrieval.evaluation.significance import paired_gain

# Five queries all fall one way by chance once in 16 times, yet their bootstrap interval would exclude 0.
FEWEST_DIFFERENCES = 6


class Verdict(NamedTuple):
    winner: str | None
    verdict: str
    """In a sentence or two."""


class _Lead(NamedTuple):
    is_clear: bool
    description: str


def verdict_on(scores: Mapping[str, Sequence[float]], metric: str) -> Verdict:
    """`scores` has each run's, for the same queries. A winner is ahead of every other run by more than noise."""
    if len(scores) < 2:
        return Verdict(None, "No winner: there is only one run. Name more profiles to compare them.")
    if not all(map(len, scores.values())):
        return Verdict(
            None, "No winner: no query has labels, so only the movement of results can be measured."
        )
    best, *others = sorted(scores, key=lambda name: -np.mean(scores[name]))
    leads = [_lead(best, other, np.subtract(scores[best], scores[other])) for other in others]
    described = " ".join(lead.description for lead in leads)
    if all(lead.is_clear for lead in leads):
        return Verdict(best, f"The winner by {metric} is {best}. {described}")
    return Verdict(None, f"No clear winner by {metric}. {described}")


def _lead(best: str, other: str, differences: ArrayLike) -> _Lead:
    if not (differing := np.count_nonzero(differences)):
        return _Lead(False, f"{best} and {other} score the same on every query.")
    mean, low, high = (100 * share for share in paired_gain(differences))
    lead = f"{best} leads {other} by {mean:.1f} points"
    if differing < FEWEST_DIFFERENCES:
        return _Lead(False, f"{lead}, but they differ on only {differing} of the queries, too few to tell.")
    doubt = "" if low > 0 else ", which may be noise"
    return _Lead(low > 0, f"{lead} (95% interval {low:+.1f} to {high:+.1f}){doubt}.")
