"""Fitting the weights of the second stage's sum to labelled searches.

The loss is LambdaRank's (Burges et al., NIPS 2006): logistic on each pair of candidates with different grades, weighted
by what swapping them would do to nDCG. Newton's method minimises it, with no weight below 0.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.ranking import Floats
from schemas.settings.profiles import MOST_WEIGHT, Priors, Profile, Signals, Weights
from schemas.settings.sections import Section

SECTIONS: dict[str, type[Section]] = {"weights": Weights, "priors": Priors, "signals": Signals}
FEATURES = [(section, name) for section, model in SECTIONS.items() for name in model.model_fields]
CHANNELS = len(Weights.model_fields)  # the first features
STEPS = 12
LEAST_CHANNEL_WEIGHT = 0.05  # at 0 a channel would bring no candidates


class Example(NamedTuple):
    """One search's rescored candidates."""

    features: Floats
    """A row for each, with a column for each of `FEATURES`."""
    grades: Floats
    weight: float = 1

    @classmethod
    def of(cls, ids: Sequence[str], features: Floats, labels: Mapping[str, int]) -> "Example":
        return cls(features, np.array([max(0, labels.get(id_, 0)) for id_ in ids], np.float64))


def feature_rows(values: Mapping[str, Floats], count: int) -> Floats:
    """Given the unweighted values by name, of those that applied."""
    return np.stack([values.get(name, np.zeros(count)) for _, name in FEATURES], axis=1)


def weights_of(profile: Profile, default: Weights) -> Floats:
    sections = {"weights": profile.weights or default, "priors": profile.priors, "signals": profile.signals}
    weights = np.array([getattr(sections[section], name) for section, name in FEATURES], np.float64)
    weights[:CHANNELS] /= weights[:CHANNELS].sum()
    return weights


def as_settings(weights: Floats) -> dict[str, Any]:
    settings: dict[str, dict[str, float]] = {section: {} for section in SECTIONS}
    for (section, name), weight in zip(FEATURES, weights / weights[:CHANNELS].sum(), strict=True):
        settings[section][name] = round(min(MOST_WEIGHT, float(weight)), 2)
    return settings


def fit(examples: Sequence[Example], start: Floats, pull: float, only: Collection[str] = ()) -> Floats:
    """`pull` holds the weights near `start`, about as that many searches would. Given `only`, no others change."""
    pairs = [_Pairs.of(example) for example in examples if example.grades.any() and np.ptp(example.grades)]
    if not pairs:
        return start
    differences = np.concatenate([each.differences for each in pairs])
    is_free = np.array([not only or name in only for _, name in FEATURES]) & differences.any(axis=0)
    floors, start = np.where(np.arange(len(start)) < CHANNELS, LEAST_CHANNEL_WEIGHT, 0), start.copy()
    while True:
        scale, changes = _minimised(pairs, differences, start, is_free, pull)
        if scale <= 0:  # the labels contradict all of it
            return start
        weights = start + changes / scale
        if not (too_low := is_free & (weights < floors)).any():
            return weights
        start[too_low], is_free[too_low] = floors[too_low], False


def _minimised(
    pairs: list["_Pairs"], differences: Floats, start: Floats, is_free: NDArray[np.bool_], pull: float
) -> tuple[float, Floats]:
    """A factor for all of `start`, whose scale says nothing of the order, and what to add to that."""
    basis = np.column_stack([start, np.eye(len(start))[:, is_free]])
    differences, penalty = differences @ basis, np.diag([1.0] + [pull / 10] * is_free.sum())
    parameters = np.zeros(basis.shape[1])
    for step in range(STEPS):
        stakes = np.concatenate([each.stakes(basis @ parameters if step else start) for each in pairs])
        wrong = (1 - np.tanh(differences @ parameters / 2)) / 2
        curvature = (differences.T * (stakes * wrong * (1 - wrong))) @ differences + penalty
        parameters += np.linalg.solve(curvature, (stakes * wrong) @ differences - penalty @ parameters)
    return parameters[0], basis[:, 1:] @ parameters[1:]


class _Pairs(NamedTuple):
    example: Example
    better: NDArray[np.intp]
    worse: NDArray[np.intp]
    differences: Floats

    @classmethod
    def of(cls, example: Example) -> "_Pairs":
        better, worse = (example.grades[:, None] > example.grades).nonzero()
        return cls(example, better, worse, example.features[better] - example.features[worse])

    def stakes(self, weights: Floats) -> Floats:
        features, grades, weight = self.example
        discounts = 1 / np.log2(2 + (-features @ weights).argsort(kind="stable").argsort())
        ideal = np.sort(grades)[::-1] @ np.sort(discounts)[::-1]
        swapped = (grades[self.better] - grades[self.worse]) * abs(
            discounts[self.better] - discounts[self.worse]
        )
        return np.asarray(weight * swapped / ideal)
