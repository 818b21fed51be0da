"""A search's stages from fusion to the results, where the profile has a second stage."""

from collections.abc import Callable, Mapping
from itertools import compress

from retrieval.fusion import Rankings
from retrieval.merging import is_of_a_further_scope, split_hit_key
from retrieval.pipeline import Candidate, RerankerScores, Selection
from retrieval.ranking import Floats
from retrieval.rescoring.stage import SecondStage
from retrieval.rescoring.traits import Traits

FEWEST_RESCORED = 30
FEWEST_OF_A_SERIES = 10  # records with the same words but for their numbers


class RescoredSelection(Selection):
    """With a second stage, for which the caller fetches the `unread` candidates."""

    def _start(self, rankings: Rankings, will_rerank: bool) -> None:
        self.second_stage = SecondStage(self._plan, rankings, self.fused)
        self._pool = max(FEWEST_RESCORED, self._needed)
        self._traits: dict[int, Traits] = {}
        self.evidence: dict[str, float] = {}
        """Of each candidate's relevance, for an explanation."""
        self._asked, self._will_rerank, self._has_repeats = 0, will_rerank, False
        self.fused = self.second_stage.fused
        self._all = self.fused.in_order()
        self._end_stage("fuse", self._all[: None if self._plan.query.wants_report else self._pool])

    def unread(self) -> list[str]:
        """The ids of the best; and then of all the others, if those hold repeats, or many values of one fact."""
        start, self._asked = self._asked, self._asked or self._pool
        if start:
            has_repeats = self._plan.query.folds_repeats and self._has_repeats
            sketches = [each.sketch for each in self._traits.values() if each.sketch]
            is_a_series = (
                self._profile.newer_first and len(sketches) - len(set(sketches)) >= FEWEST_OF_A_SERIES
            )
            if has_repeats or is_a_series:
                self._left, self._asked = self._all, max(start, len(self._all))
        return self._ids_of(self._all[start : self._asked])

    def features(self) -> tuple[list[str], Floats]:
        """The candidates that the second stage has read, and a row for each to fit weights to."""
        left = [left for stage, left, *_ in self._ended if stage in ("fetch", "rerank")][-1]
        return self._ids_of(left), self.second_stage.features(left)

    def note_traits(self, traits: Mapping[str, Traits]) -> None:
        columns = self.fused.candidates.columns
        self._traits.update(zip(map(columns.__getitem__, traits), traits.values(), strict=True))
        for key in filter(is_of_a_further_scope, traits):
            # An id among the repeats would not say which scope it is in.
            own = traits[key]
            self._traits[columns[key]] = own._replace(repeat_key=own.repeat_key + split_hit_key(key)[0])
        self._has_repeats = len({each.repeat_key for each in self._traits.values()}) < len(self._traits)

    def rescore(self, text_of: Callable[[str], str]) -> None:
        ids = self._ids
        self._text_of: Callable[[int], str] = lambda column: text_of(ids[column])
        self._end_stage("rescore", self._left[: self._asked])
        self._end_stage("fetch", list(filter(self._traits.__contains__, self._left)))
        self.second_stage.read(self._traits, self._text_of)
        left = self._by_sum()
        if self._plan.keeps_only_relevant and left:
            evidence, passing = self.second_stage.relevance(left)
            if self._plan.query.wants_report:
                best = map(max, zip(*evidence.own, strict=True))
                self.evidence = dict(zip(self._ids_of(left), best, strict=True))
            left = list(compress(left, passing))
        self._end_stage("relevance", left)
        if self._will_rerank:
            self._cut_for_reranker()

    def _cut_for_reranker(self) -> None:
        """Repeats of those within its budget stay, to be folded."""
        keys = [self._traits[column].repeat_key for column in self._left]
        within = set(list(dict.fromkeys(keys))[: self._needed])
        left = [column for column, key in zip(self._left, keys, strict=True) if key in within]
        self._end_stage("rerank_budget", left if self._plan.query.folds_repeats else left[: self._needed])

    def rerank(self, scores: Mapping[str, RerankerScores]) -> None:
        super().rerank(scores)
        columns = self.fused.candidates.columns
        voted = {columns[id_]: own for id_, own in scores.items() if own.best is not None}
        if voted and self.fused.is_unbounded and self._profile.signals.reranker:
            self.second_stage.rerank(voted)
            self._left = self._by_sum()

    def placing_score(self, found: Candidate) -> float:
        return (
            found.score
            if self.fused.is_unbounded and "reranker" in self.fused.priors
            else self.score_for_thresholds(found)
        )

    def finish(self) -> None:
        self.second_stage.order_changes(self._left, self._text_of)
        left = self._left if self.second_stage.fused is self.fused else self._by_sum()
        if self._plan.query.folds_repeats and self._has_repeats:
            left = [self._fold(group) if group[1:] else group[0] for group in self.second_stage.repeats(left)]
        self._end_stage("repeats", left)
        self._apply_min_score()
        super().finish()

    def _fold(self, group: list[int]) -> int:
        """The first takes the best score of them all."""
        first, totals = group[0], self.fused.totals[group]
        self._folded[first] = max(self.fused.scores(group)), self._ids_of(group[1:])
        if lift := totals.max() - totals[0]:
            lifts = self.fused.priors.get("repeats", 0 * self.fused.totals).copy()
            lifts[first] = lift
            self.fused = self.fused.with_added({"repeats": lifts})
        return first

    def _by_sum(self) -> list[int]:
        self.fused = self.second_stage.fused
        return self.fused.in_order(self._left)
