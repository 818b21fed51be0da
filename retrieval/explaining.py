"""Explanations, read off what the search itself computed. `schemas.api.explanations` describes them."""

import math

from retrieval.analysis import load_analyzer
from retrieval.context.dates import Period
from retrieval.fusion import METHODS
from retrieval.index.matching import with_every_variant
from retrieval.passages.locating import best_passage
from retrieval.passages.projection import passages_of
from retrieval.passages.snippets import matches_in, snippet_of
from retrieval.pipeline import Candidate, Retrieval, Selection, StageResult
from retrieval.ranking import Ranking
from retrieval.rescoring.selection import RescoredSelection
from schemas.api.memories import DEFAULT_KIND
from schemas.api.search import FURTHER_PARAMS
from schemas.families import ATOMIC
from schemas.json import Json
from schemas.storage.records import ACTIVE, Artifact

LOSSES_BY_NEARNESS = ("below_depth", "not_admitted", "no_vector", "filtered")


class Explainer:
    def __init__(self, retrieval: Retrieval, selection: Selection) -> None:
        self._retrieval = retrieval
        self._plan, self._rankings = retrieval.plan, retrieval.rankings
        self._selection = selection
        self._analyzer = load_analyzer(self._plan.analyzer)
        self._terms = with_every_variant(self._analyzer.query(self._plan.query.text))
        self._evidence = selection.evidence if isinstance(selection, RescoredSelection) else None

    def search(self) -> Json:
        plan = self._plan
        further = {name: getattr(plan.params, name) for name in FURTHER_PARAMS.get(plan.method, ())}
        retrieved = set[str]().union(*(ranking.artifact_ids for ranking in self._rankings.values()))
        stages = [("retrieve", len(retrieved), self._retrieval.seconds)]
        stages += [(stage, len(left), seconds) for stage, left, seconds in self._selection.stages]
        return {
            "profile": plan.profile_name,
            "mode": plan.mode,
            "terms": [word.text for word in self._terms.words],
            "dates": list(map(_dates_named, plan.query.periods)),
            "fusion": {
                "method": plan.method,
                "params": {"weights": plan.weights, **further},
                "combine": METHODS[plan.method].combine,
            },
            "depth": plan.query.depth,
            "channels": {channel: self._work_of(channel) for channel in self._rankings},
            "stages": [
                {"stage": stage, "count": count, "ms": _ms(seconds)} for stage, count, seconds in stages
            ],
        } | ({"relevance": self._relevance()} if plan.keeps_only_relevant else {})

    def _relevance(self) -> Json:
        counts = {stage: len(left) for stage, left, _ in self._selection.stages}
        best, left_out = (
            max((self._evidence or {}).values(), default=0.0),
            counts["fetch"] - counts["relevance"],
        )
        if not counts["fetch"]:
            reason = "nothing is relevant: no channel found a candidate"
        elif not counts["relevance"]:
            reason = f"nothing is relevant: the best evidence is {best:.2f}, and 1 is needed; `fill` gives the nearest"
        else:
            reason = f"{counts['relevance']} of {counts['fetch']} candidates are relevant"
        return {"best_evidence": best, "left_out": left_out, "reason": reason}

    def _work_of(self, channel: str) -> Json:
        ranking = self._rankings[channel]
        assert ranking.report is not None
        work = {
            "weight": self._plan.weights[channel],
            "searched": ranking.report.searched,
            "admitted": ranking.report.admitted,
            "returned": len(ranking.artifact_ids),
            "ms": _ms(sum(call.seconds for call in self._retrieval.calls if channel in call.rankings)),
        }
        if ranking.distribution:
            work |= {"mean": ranking.distribution.mean, "deviation": ranking.distribution.deviation}
        return work

    def result(self, candidate: Candidate, artifact: Artifact) -> Json:
        artifact_id, fused = candidate.artifact_id, self._selection.fused
        passages = passages_of(artifact)
        parts, admitting_terms, channels = {0}, set[str](), {}
        for channel, ranking in self._rankings.items():
            entry = self._unranked(ranking, artifact_id)
            if artifact_id in ranking.artifact_ids:
                position = ranking.artifact_ids.index(artifact_id)
                parts.add(ranking.parts[position])
                passage = passages[
                    ranking.parts[position] or best_passage(artifact, [(1, ranking, position)])
                ]
                snippet = snippet_of(passage.to_embed, self._analyzer, self._terms.weights)
                highlights = matches_in(snippet, self._analyzer, self._terms.weights)
                shown = {"name": passage.name, "snippet": snippet, "highlights": highlights}
                entry |= {"rank": ranking.ranks[position], "passage": shown}
                if not ranking.distribution:
                    entry |= {"raw": ranking.raw(position), "score": ranking.scores[position]}
                if ranking.report and ranking.report.terms:
                    admitting_terms.update(ranking.report.terms[position])
            weight, contribution = self._plan.weights[channel], fused.contribution(channel, artifact_id)
            channels[channel] = entry | {"weight": weight, "contribution": contribution}

        texts = (passages[part].lexical for part in parts)
        texts = (
            (text.removeprefix(f"{DEFAULT_KIND}\n") for text in texts)
            if self._plan.family is ATOMIC
            else texts
        )
        tokens = {token for text in texts for token in self._analyzer.tokens(text)}
        matched = [word.text for word in self._terms.words if word.is_among(tokens)]
        return {
            "score": candidate.score,
            "channels": channels,
            "priors": fused.priors_of(artifact_id),
            "matched_terms": matched,
            "neighbour_terms": sorted(admitting_terms.difference(matched)),
            "rerank_score": candidate.rerank_score,
        } | ({"evidence": self._evidence[artifact_id]} if self._evidence else {})

    def _unranked(self, ranking: Ranking, artifact_id: str) -> Json:
        """Under `z_sum` a channel scores every candidate, also those that it did not return."""
        entry: Json = dict.fromkeys(("rank", "raw", "score", "passage"))
        if (distribution := ranking.distribution) and distribution.raws is not None:
            candidates = self._selection.fused.candidates
            position = candidates.positions[candidates.columns[artifact_id]]
            if not math.isnan(distribution.raws[position]):
                entry["raw"] = float(distribution.raws[position])
                entry["score"] = float(distribution.scores[position])
        return entry

    def why(self, artifact_id: str, head: Artifact | None) -> Json:
        reports = ((channel, ranking.report) for channel, ranking in self._rankings.items())
        verdicts = {channel: report.verdict for channel, report in reports if report and report.verdict}
        outcomes = {verdict.outcome for verdict in verdicts.values()}
        reasons = {channel: verdict.reason for channel, verdict in verdicts.items()}
        if "found" in outcomes:
            stage, reason = self._fate_after_retrieval(artifact_id)
        elif outcomes:
            stage = min(outcomes, key=LOSSES_BY_NEARNESS.index)
            reason = "; ".join(f"{channel}: {reason}" for channel, reason in reasons.items())
            reason = reasons[min(reasons)] if stage == "filtered" else reason
        elif head and head.state != ACTIVE:
            stage, reason = "inactive", f"it is {head.state}"
        elif (
            head
            and self._plan.mode == "vector"
            and not any(own.report and own.report.searched for own in self._rankings.values())
        ):
            stage, reason = "not_admitted", "the model does not cover the query's script"
        else:
            stage, reason = "absent", "the scope holds nothing with that id"
        return {"artifact_id": artifact_id, "stage": stage, "reason": reason, "channels": reasons}

    def _fate_after_retrieval(self, artifact_id: str) -> tuple[str, str]:
        last_seen: tuple[int, Candidate] | None = None
        for step in self._selection.stages:
            still = [(rank, c) for rank, c in enumerate(step.left, 1) if c.artifact_id == artifact_id]
            if not still and (folded := [c for c in step.left if artifact_id in c.repeats]):
                return (
                    step.stage,
                    f"it repeats the candidate at rank {step.left.index(folded[0]) + 1}, which stands for it",
                )
            if not still:
                reason = self._loss(step, *last_seen) if last_seen else "only a channel of weight 0 found it"
                return step.stage, reason
            (last_seen,) = still
        return "returned", f"it is result {still[0][0]}"

    def _loss(self, step: StageResult, rank: int, candidate: Candidate) -> str:
        request, floor = self._plan.request, self._selection.threshold
        match step.stage:
            case "min_score":
                return f"its score of {candidate.score:.4g} is under the min_score of {request.min_score:g}"
            case "rescore":
                return f"it has rank {rank}, and the second stage reads {len(step.left)}"
            case "relevance":
                evidence = (self._evidence or {})[candidate.artifact_id]
                others = (
                    "is too far below the best" if step.left else "is under 1, like every other candidate's"
                )
                return f"it is not relevant: its evidence of {evidence:.2f} {others}; `fill` keeps it"
            case "rerank_budget":
                return f"it has rank {rank}, and the reranker sees {len(step.left)}"
            case "fetch":
                return "it left search while this search ran"
            case "rerank":
                return "the reranker left it out"
            case "thresholds":
                score = self._selection.score_for_thresholds(candidate)
                return f"its score of {score:.4g} is under the profile's threshold of {floor:.4g}"
        return f"it has rank {rank}, and the limit is {request.limit}"


def _dates_named(period: Period) -> Json:
    days = period.first, period.last
    first, last = (f"--{day:%m-%d}" if period.every_year else day.isoformat() for day in days)
    return {"text": period.text, "first": first, "last": last}


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
