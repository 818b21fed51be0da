"""One search's second stage: the sums of its candidates, as each kind of signal joins them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from retrieval.analysis.scripts import HAN_CHARACTER
from retrieval.evaluation.fitting import feature_rows
from retrieval.fusion import Fused, Rankings
from retrieval.pipeline import RerankerScores
from retrieval.plan import Plan
from retrieval.ranking import Floats
from retrieval.rescoring import signals
from retrieval.rescoring.changes import Rival, may_hold_a_change, shifts_for_changes
from retrieval.rescoring.events import LIKELY, date_value
from retrieval.rescoring.question import asks_what_was_said, is_today, tense_of
from retrieval.rescoring.relevance import Evidence, evidence_of
from retrieval.rescoring.traits import Traits

ALONE_AND_IN_CONTEXT = 1 / 3, 2 / 3
SUREST = 1e-6  # how near to 0 or 1 a reranker's score is taken to come


class SecondStage:
    def __init__(self, plan: Plan, rankings: Rankings, fused: Fused) -> None:
        self._plan, self._rankings = plan, rankings
        self.fused = fused
        self.measured = signals.measurements(fused, [rankings[channel] for channel in fused.values])
        self._size = max(
            (each.distribution.size for each in rankings.values() if each.distribution), default=0
        )
        self.values: dict[str, Floats] = {}
        """Each signal's, before its weight."""
        self._traits: Mapping[str, Traits] = {}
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

    def _spread(self, ids: Sequence[str], values: Sequence[float] | Floats) -> Floats:
        spread = np.zeros(len(self.fused.totals))
        spread[self.fused.candidates.columns_of(ids)] = values
        return spread

    def read(self, traits: Mapping[str, Traits], text_of: Callable[[str], str]) -> None:
        """Adds what these candidates' own texts tell."""
        self._traits, query, ids = traits, self._plan.query, list(traits)
        own = signals.text_signals(query.text, list(traits.values()))
        self._add({name: self._spread(ids, values) for name, values in own.items()})
        if query.periods:
            is_about_speech = asks_what_was_said(query.text.lower())
            self._dates = self._spread(
                ids, [date_value(query, text_of(id_), traits[id_].order[0], is_about_speech) for id_ in ids]
            )
            self.fused = self.fused.with_added({"date": self._plan.profile.priors.date * self._dates})

    def rerank(self, scores: Mapping[str, RerankerScores]) -> None:
        """A candidate on which the reranker has no vote counts as the middle one."""
        pairs = np.array(
            [[own.best if score is None else score for score in own] for own in scores.values()], np.float64
        )
        if ((pairs >= 0) & (pairs <= 1)).all():  # probabilities, whose logits add up
            pairs = np.log((pairs + SUREST) / (1 - pairs + SUREST))
        logits = pairs @ ALONE_AND_IN_CONTEXT
        self._add({"reranker": self._spread(list(scores), logits - np.median(logits))})

    def order_changes(self, ids: Sequence[str], text_of: Callable[[str], str]) -> None:
        """`ids` are best first."""
        plan, fused = self._plan, self.fused
        if not (plan.profile.newer_first and fused.is_unbounded and "coverage" in self.measured):
            return
        if not may_hold_a_change(list(map(self._traits.__getitem__, ids))):
            return
        if (tense := tense_of(plan.query.text.lower())) == "past" or not all(
            map(is_today, plan.query.periods)
        ):
            return
        columns = fused.candidates.columns_of(ids)
        numbers = fused.totals, self.measured["coverage"], fused.priors.get("author", self._dates)
        rivals = list(
            map(Rival, map(self._traits.__getitem__, ids), *(own[columns].tolist() for own in numbers))
        )
        shifts = shifts_for_changes(plan.query.text, tense == "earlier", rivals, lambda at: text_of(ids[at]))
        if shifts:
            self.fused = self.fused.with_added(
                {"newer": self._spread([ids[at] for at in shifts], [*shifts.values()])}
            )

    def relevance(self, ids: Sequence[str]) -> tuple[Evidence, list[bool]]:
        """Their evidence, and whether each is relevant."""
        query, fused, columns = self._plan.query, self.fused, self.fused.candidates.columns_of(ids)
        if not all(ranking.has_subject for ranking in self._rankings.values()):
            fits = self._dates / LIKELY if query.periods else np.ones(len(self._dates))
            fits = (fits * (fused.priors.get("author", 1) > 0))[None, columns]
            return Evidence(fits, fits), (fits[0] >= 1).tolist()
        is_chinese = HAN_CHARACTER.search(query.text) is not None
        evidence = evidence_of(self.measured, len(self._dates), self._size, is_chinese).of(columns)
        if query.periods or "author" in fused.priors:
            evidence = evidence.helped(
                ((self._dates >= LIKELY) | (fused.priors.get("author", 0) > 0))[columns]
            )
        are_in_a_thread = np.array(
            [fused.is_unbounded and self._traits[id_].thread is not None for id_ in ids]
        )
        return evidence, evidence.relevant(fused.totals[columns], are_in_a_thread).tolist()

    def features(self, ids: Sequence[str]) -> Floats:
        """The unweighted values that make up these candidates' sums."""
        fused, priors = self.fused, vars(self._plan.profile.priors)
        values = self.values | {
            name: fused.priors[name] / priors[name] for name in priors.keys() & fused.priors.keys()
        }
        heard = list(fused.values.values())
        # Of one channel alone, the score counts in full.
        values |= {"lexical": heard[0], "vector": heard[-1]}
        return feature_rows(values, len(fused.totals))[fused.candidates.columns_of(ids)]

    def repeats(self, ids: Sequence[str]) -> list[list[str]]:
        """The candidates in groups, by their best. The one that stands for a group comes first in it."""
        groups: defaultdict[int, list[str]] = defaultdict(list)
        for id_ in ids:
            groups[self._traits[id_].repeat_key].append(id_)
        return [self._newest_first(group) if group[1:] else group for group in groups.values()]

    def _newest_first(self, group: list[str]) -> list[str]:
        """A newer `Yes` must not stand for the one that answers the query, or that has its date."""
        columns = self.fused.candidates.columns_of(group)
        nearby = self.measured.get("nearby", self._dates)[columns]
        fit = ((self._dates[columns] >= self._dates[columns[0]]) & (nearby >= nearby[0])).tolist()
        written = self.fused.candidates.positions[columns].tolist()
        keys = zip(fit, (self._traits[id_].order for id_ in group), written, group, strict=True)
        return [id_ for *_, id_ in sorted(keys, reverse=True)]
