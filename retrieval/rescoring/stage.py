"""One search's second stage: the sums of its candidates, as each kind of signal joins them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retrieval.analysis.scripts import HAN_CHARACTER
from retrieval.evaluation.fitting import feature_rows
from retrieval.fusion import Fused, Rankings
from retrieval.kernels import Longs
from retrieval.pipeline import RerankerScores
from retrieval.plan import Plan
from retrieval.ranking import Floats
from retrieval.rescoring import signals
from retrieval.rescoring.changes import Rival, newer_and_alike, shifts_for_changes
from retrieval.rescoring.events import LIKELY, date_value
from retrieval.rescoring.question import asks_what_was_said, is_today, tense_of
from retrieval.rescoring.relevance import EVIDENT, Evidence, evidence_of
from retrieval.rescoring.traits import Traits

ALONE_AND_IN_CONTEXT = 1 / 3, 2 / 3
SUREST = 1e-6  # how near to 0 or 1 a reranker's score is taken to come


class SecondStage:
    """It knows a candidate by its column in `fused`."""

    def __init__(self, plan: Plan, rankings: Rankings, fused: Fused) -> None:
        self._plan, self._rankings = plan, rankings
        self.fused = fused
        self.measured = signals.measurements(fused, [rankings[channel] for channel in fused.values])
        self._size = max(
            (each.distribution.size for each in rankings.values() if each.distribution), default=0
        )
        self.values: dict[str, Floats] = {}
        """Each signal's, before its weight."""
        self._traits: Mapping[int, Traits] = {}
        self._dates = np.zeros(len(fused.totals))
        self._add(signals.channel_signals(self.measured, self._size))
        if "author" in fused.priors and asks_what_was_said(plan.query.text.lower()):
            self._add({"speaker": 1.0 * (fused.priors["author"] == np.float32(plan.profile.priors.author))})

    def _add(self, values: Mapping[str, Floats]) -> None:
        if self.fused.is_unbounded:
            self.values |= values
            weights = vars(self._plan.profile.signals)
            self.fused = self.fused.with_added(
                {name: weights[name] * own for name, own in values.items() if weights[name]}
            )

    def _spread(self, columns: Sequence[int] | Longs, values: Sequence[float] | Floats) -> Floats:
        spread = np.zeros(len(self.fused.totals))
        spread.put(columns, values)
        return spread

    def read(self, traits: Mapping[int, Traits], text_of: Callable[[int], str]) -> None:
        """Adds what these candidates' own texts tell."""
        self._traits, query, columns = traits, self._plan.query, np.fromiter(traits, np.int64, len(traits))
        own = signals.text_signals(query.text, list(traits.values()))
        self._add({name: self._spread(columns, values) for name, values in own.items()})
        if query.periods:
            is_about_speech = asks_what_was_said(query.text.lower())
            dates = [
                date_value(query, text_of(at), each.order[0], is_about_speech) for at, each in traits.items()
            ]
            self._dates = self._spread(columns, dates)
            self.fused = self.fused.with_added({"date": self._plan.profile.priors.date * self._dates})

    def rerank(self, scores: Mapping[int, RerankerScores]) -> None:
        """A candidate on which the reranker has no vote counts as the middle one."""
        pairs = np.array(
            [[own.best if score is None else score for score in own] for own in scores.values()], np.float64
        )
        if ((pairs >= 0) & (pairs <= 1)).all():  # probabilities, whose logits add up
            pairs = np.log((pairs + SUREST) / (1 - pairs + SUREST))
        logits = pairs @ ALONE_AND_IN_CONTEXT
        self._add({"reranker": self._spread(list(scores), logits - np.median(logits))})

    def order_changes(self, columns: list[int], text_of: Callable[[int], str]) -> None:
        """They are best first."""
        plan, fused = self._plan, self.fused
        if not (plan.profile.newer_first and fused.is_unbounded and "coverage" in self.measured):
            return
        if not (alike := newer_and_alike({column: self._traits[column] for column in columns})):
            return
        if (tense := tense_of(plan.query.text.lower())) == "past" or not all(
            map(is_today, plan.query.periods)
        ):
            return
        totals, coverages = fused.totals.tolist(), self.measured["coverage"].tolist()
        authors = fused.priors.get("author", self._dates).tolist()
        rivals = {
            at: Rival(self._traits[at], totals[at], coverages[at], authors[at])
            for at in chain(alike, *alike.values())
        }
        most = max([coverages[column] for column in columns if self._traits[column].sketch])
        if shifts := shifts_for_changes(plan.query.text, tense == "earlier", alike, rivals, most, text_of):
            self.fused = self.fused.with_added({"newer": self._spread(list(shifts), list(shifts.values()))})

    def relevance(self, columns: list[int]) -> tuple[Evidence, list[bool]]:
        """Their evidence, and whether each is relevant."""
        query, fused, positions = self._plan.query, self.fused, np.array(columns)

        def picked(values: NDArray[Any]) -> list[float]:
            return list(values.take(positions).tolist())

        if not all(ranking.has_subject for ranking in self._rankings.values()):
            dates = self._dates / LIKELY if query.periods else np.ones(len(self._dates))
            fits = picked(dates * (fused.priors.get("author", 1) > 0))
            return Evidence([fits], [fits]), [fit >= 1 for fit in fits]
        is_chinese = HAN_CHARACTER.search(query.text) is not None
        measured = {name: picked(self.measured[name]) for name in EVIDENT if name in self.measured}
        evidence = evidence_of(measured, len(columns), self._size, is_chinese)
        if query.periods:
            evidence = evidence.helped(picked((self._dates >= LIKELY) | (fused.priors.get("author", 0) > 0)))
        elif "author" in fused.priors:
            evidence = evidence.helped(picked(fused.priors["author"]))
        are_in_a_thread = [fused.is_unbounded and self._traits[at].thread is not None for at in columns]
        return evidence, evidence.relevant(picked(fused.totals), are_in_a_thread)

    def features(self, columns: list[int]) -> Floats:
        """The unweighted values that make up these candidates' sums."""
        fused, priors = self.fused, vars(self._plan.profile.priors)
        values = self.values | {
            name: fused.priors[name] / priors[name] for name in priors.keys() & fused.priors.keys()
        }
        heard = list(fused.values.values())
        # Of one channel alone, the score counts in full.
        values |= {"lexical": heard[0], "vector": heard[-1]}
        return feature_rows(values, len(fused.totals))[columns]

    def repeats(self, columns: list[int]) -> list[list[int]]:
        """The candidates in groups, by their best. The one that stands for a group comes first in it."""
        groups: defaultdict[int, list[int]] = defaultdict(list)
        for column in columns:
            groups[self._traits[column].repeat_key].append(column)
        return [self._newest_first(group) if group[1:] else group for group in groups.values()]

    def _newest_first(self, group: list[int]) -> list[int]:
        """A newer `Yes` must not stand for the one that answers the query, or that has its date."""
        candidates, nearby = self.fused.candidates, self.measured.get("nearby", self._dates)[group]
        fit = ((self._dates[group] >= self._dates[group[0]]) & (nearby >= nearby[0])).tolist()
        orders, written = [self._traits[at].order for at in group], candidates.positions[group].tolist()
        keys = zip(fit, orders, written, map(candidates.ids.__getitem__, group), group, strict=True)
        return [column for *_, column in sorted(keys, reverse=True)]
