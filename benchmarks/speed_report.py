"""Sums up the rounds of the speed benchmark: medians, their spread, and ratios between systems."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import truediv
from statistics import median
from typing import NamedTuple, TypedDict

from rich.table import Column, Table


class Reading(NamedTuple):
    system: str
    mode: str
    measure: str
    value: float


class Spread(TypedDict):
    median: float
    min: float
    max: float


class Comparison(TypedDict):
    mode: str
    measure: str
    systems: dict[str, Spread]
    ratios: dict[str, float | None]
    """The median of the rounds' ratios of the subject to each other system; None if that had a 0."""


def compare(readings: Iterable[Reading], subject: str, *others: str) -> list[Comparison]:
    """Readings of systems that are not named are left out."""
    rounds: defaultdict[tuple[str, str], dict[str, list[float]]] = defaultdict(dict)
    for reading in readings:
        rounds[reading.mode, reading.measure].setdefault(reading.system, []).append(reading.value)
    comparisons = []
    for (mode, measure), values in rounds.items():
        spreads = {system: _spread(values[system]) for system in (subject, *others)}
        ratios = {
            other: median(map(truediv, values[subject], values[other])) if all(values[other]) else None
            for other in others
        }
        comparisons.append(Comparison(mode=mode, measure=measure, systems=spreads, ratios=ratios))
    return comparisons


def as_table(comparisons: Sequence[Comparison]) -> Table:
    titles = [*comparisons[0]["systems"], *(f"÷ {peer}" for peer in comparisons[0]["ratios"])]
    figures = [Column(title, justify="right") for title in titles]
    table = Table("mode", "measure", *figures, caption="median (min–max) of the rounds", box=None)
    for comparison in comparisons:
        table.add_row(
            comparison["mode"],
            comparison["measure"].replace("_", " "),
            *(_format_spread(spread) for spread in comparison["systems"].values()),
            *("–" if ratio is None else f"{ratio:.2f}" for ratio in comparison["ratios"].values()),
        )
    return table


def _spread(values: Sequence[float]) -> Spread:
    return Spread(median=median(values), min=min(values), max=max(values))


def _format_spread(spread: Spread) -> str:
    decimals = 0 if spread["median"] >= 100 else 1
    return f"{spread['median']:.{decimals}f} ({spread['min']:.{decimals}f}–{spread['max']:.{decimals}f})"
