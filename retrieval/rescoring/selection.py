"""A search's stages from fusion to the results, where the profile has a second stage."""

from collections.abc import Callable, Mapping
from itertools import compress, starmap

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
        self._traits: dict[str, Traits] = {}
        self.evidence: dict[str, float] = {}
        """Of each candidate's relevance, for an explanation."""
        self._asked, self._will_rerank, self._has_repeats = 0, will_rerank, False
        self.fused = self.second_stage.fused
        self._end_stage("fuse", self._best(None if self._plan.query.wants_report else self._pool))

    def _best(self, most: int | None) -> list[Candidate]:
        return list(starmap(Candidate, self.fused.top(most)))

    def unread(self) -> list[Candidate]:
        """The best; and then all the others, if those hold repeats, or many values of one fact."""
        if not self._asked:
            self._asked = self._pool
            return self.candidates[: self._pool]
        has_repeats = self._plan.query.folds_repeats and self._has_repeats
        sketches = [each.sketch for each in self._traits.values() if each.sketch]
        is_a_series = self._profile.newer_first and len(sketches) - len(set(sketches)) >= FEWEST_OF_A_SERIES
        if not (has_repeats or is_a_series) or self._asked >= len(self.fused.totals):
            return []
        self.candidates = self._best(None)
        rest, self._asked = self.candidates[self._asked :], max(self._asked, len(self.candidates))
        return rest

    def features(self) -> tuple[list[str], Floats]:
        """The candidates that the second stage has read, and a row for each to fit weights to."""
        left = [stage.left for stage in self.stages if stage.stage in ("fetch", "rerank")][-1]
        ids = [found.artifact_id for found in left]
        return ids, self.second_stage.features(ids)

    def note_traits(self, traits: Mapping[str, Traits]) -> None:
        self._traits |= traits
        for key in filter(is_of_a_further_scope, traits):
            # An id among the repeats would not say which scope it is in.
            self._traits[key] = traits[key]._replace(
                repeat_key=traits[key].repeat_key + split_hit_key(key)[0]
            )
        self._has_repeats = len({each.repeat_key for each in self._traits.values()}) < len(self._traits)

    def rescore(self, text_of: Callable[[str], str]) -> None:
        self._text_of = text_of
        self._end_stage("rescore", self.candidates[: self._asked])
        self.keep_fetched(self._traits)
        self.second_stage.read(self._traits, text_of)
        left = self._by_sum(self.candidates)
        if self._plan.keeps_only_relevant and left:
            ids = [found.artifact_id for found in left]
            evidence, passing = self.second_stage.relevance(ids)
            if self._plan.query.wants_report:
                self.evidence = dict(zip(ids, evidence.own.max(axis=0).tolist(), strict=True))
            left = list(compress(left, passing))
        self._end_stage("relevance", left)
        if self._will_rerank:
            self._cut_for_reranker()

    def _cut_for_reranker(self) -> None:
        """Repeats of those within its budget stay, to be folded."""
        keys = [self._traits[found.artifact_id].repeat_key for found in self.candidates]
        within = set(list(dict.fromkeys(keys))[: self._needed])
        left = [found for found, key in zip(self.candidates, keys, strict=True) if key in within]
        self._end_stage("rerank_budget", left if self._plan.query.folds_repeats else left[: self._needed])

    def rerank(self, scores: Mapping[str, RerankerScores]) -> None:
        super().rerank(scores)
        voted = {id_: own for id_, own in scores.items() if own.best is not None}
        if voted and self.fused.is_unbounded and self._profile.signals.reranker:
            self.second_stage.rerank(voted)
            self.candidates = self._by_sum(self.candidates)

    def placing_score(self, found: Candidate) -> float:
        return (
            found.score
            if self.fused.is_unbounded and "reranker" in self.fused.priors
            else self.score_for_thresholds(found)
        )

    def finish(self) -> None:
        self.second_stage.order_changes([found.artifact_id for found in self.candidates], self._text_of)
        left = self.candidates if self.second_stage.fused is self.fused else self._by_sum(self.candidates)
        if self._plan.query.folds_repeats and self._has_repeats:
            by_id = {found.artifact_id: found for found in left}
            groups = self.second_stage.repeats(list(by_id))
            left = [self._folded(group, by_id) if group[1:] else by_id[group[0]] for group in groups]
        self._end_stage("repeats", left)
        self._apply_min_score()
        super().finish()

    def _folded(self, group: list[str], by_id: Mapping[str, Candidate]) -> Candidate:
        """It takes the best score of them all."""
        totals = self.fused.totals[columns := self.fused.candidates.columns_of(group)]
        if lift := totals.max() - totals[0]:
            lifts = self.fused.priors.get("repeats", 0 * self.fused.totals).copy()
            lifts[columns[0]] = lift
            self.fused = self.fused.with_added({"repeats": lifts})
        return by_id[group[0]]._replace(score=max(by_id[id_].score for id_ in group), repeats=group[1:])

    def _by_sum(self, candidates: list[Candidate]) -> list[Candidate]:
        self.fused, by_id = self.second_stage.fused, {found.artifact_id: found for found in candidates}
        return [
            Candidate(id_, score, by_id[id_].rerank_score) for id_, score in self.fused.among(list(by_id))
        ]
