"""Sums up the rounds: medians, their spread, and ratios within a round."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import truediv
from statistics import median
from typing import NamedTuple, TypedDict

from rich.table import Column, Table

from benchmarks.speed.rounds import Reading

Series = tuple[str, str]
"""A system and a measure."""


class Spread(TypedDict):
    median: float
    min: float
    max: float


class Report(TypedDict):
    figures: dict[str, dict[str, Spread]]
    """By system and measure."""
    ratios: dict[str, Spread]


class Ratio(NamedTuple):
    title: str
    of: Series
    to: Series


def _of_systems(measure: str, one: str, other: str) -> Ratio:
    return Ratio(f"{measure}: {one} ÷ {other}", (one, measure), (other, measure))


def _of_measures(system: str, one: str, other: str) -> Ratio:
    return Ratio(f"{system}: {one} ÷ {other}", (system, one), (system, other))


RATES = "hybrid a second", "text a second"
RATIOS = [
    *(_of_systems(rate, "scopefuse", peer) for peer in ("baseline", "PowerContext") for rate in RATES),
    *(
        _of_systems("hybrid p50 ms", system, "baseline")
        for system in ("scopefuse", "bare model", "empty topology")
    ),
    _of_systems("hybrid a second", "bare model", "baseline"),
    *(_of_measures("scopefuse", f"{rate}, 5% writes", rate) for rate in RATES),
    _of_systems("writes a second", "scopefuse", "PowerContext"),
    Ratio(
        "a cold search ÷ the baseline's", ("scopefuse", "cold hybrid p50 ms"), ("baseline", "hybrid p50 ms")
    ),
    _of_systems("hybrid a second", "10,000 scopes", "baseline, 10,000 scopes"),
    *(_of_systems(measure, "10,000 scopes", "1,000 scopes") for measure in ("hybrid p50 ms", "start s")),
    *(_of_systems(own, "a million", "baseline, a million") for own in ("hybrid p50 ms", "text p50 ms", "MB")),
    _of_measures("a hundred thousand", "search after a write ms", "hybrid p50 ms"),
    *(_of_systems(rate, variant, "plain") for variant in ("with keys", "classic") for rate in RATES),
]


def summed_up(readings: Iterable[Reading], ratios: Sequence[Ratio] = RATIOS) -> Report:
    """A ratio is left out unless both of its sides were measured."""
    rounds: defaultdict[Series, list[float]] = defaultdict(list)
    for system, measure, value in readings:
        rounds[system, measure].append(value)
    report = Report(figures={}, ratios={})
    for (system, measure), values in rounds.items():
        report["figures"].setdefault(system, {})[measure] = _spread(values)
    for title, one, other in ratios:
        if one in rounds and other in rounds:
            report["ratios"][title] = _spread(list(map(truediv, rounds[one], rounds[other])))
    return report


def as_table(report: Report) -> Table:
    table = Table("", Column("median (range) of the rounds", justify="right"), box=None)
    for system, figures in report["figures"].items():
        for measure, spread in figures.items():
            table.add_row(f"{system}: {measure}", _shown(spread))
    for title, spread in report["ratios"].items():
        table.add_row(title, _shown(spread), style="bold")
    return table


def _spread(values: Sequence[float]) -> Spread:
    return Spread(median=median(values), min=min(values), max=max(values))


def _shown(spread: Spread) -> str:
    decimals = 0 if spread["median"] >= 100 else 1 if spread["median"] >= 5 else 2
    return f"{spread['median']:,.{decimals}f} ({spread['min']:,.{decimals}f}–{spread['max']:,.{decimals}f})"
