"""Explanations, read off what the search itself computed. `schemas.api.explanations` describes them."""

import math

from retrieval.analysis import load_analyzer
from retrieval.context.dates import Period
from retrieval.fusion import METHODS
from retrieval.passages.locating import best_passage
from retrieval.passages.projection import passages_of
from retrieval.passages.snippets import matches_in, snippet_of
from retrieval.pipeline import Candidate, Retrieval, Selection, StageResult
from retrieval.ranking import Ranking
from schemas.api.search import FURTHER_PARAMS
from schemas.json import Json
from schemas.storage.records import ACTIVE, Artifact

LOSSES_BY_NEARNESS = ("below_depth", "not_admitted", "no_vector", "filtered")


class Explainer:
    def __init__(self, retrieval: Retrieval, selection: Selection) -> None:
        self._retrieval = retrieval
        self._plan, self._rankings = retrieval.plan, retrieval.rankings
        self._selection = selection
        self._analyzer = load_analyzer(self._plan.analyzer)
        self._terms = self._analyzer.query(self._plan.query.text)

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
        }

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

        tokens = {token for part in parts for token in self._analyzer.tokens(passages[part].lexical)}
        matched = [word.text for word in self._terms.words if any(map(tokens.issuperset, word.forms))]
        return {
            "score": candidate.score,
            "channels": channels,
            "priors": fused.priors_of(artifact_id),
            "matched_terms": matched,
            "neighbour_terms": sorted(admitting_terms.difference(matched)),
            "rerank_score": candidate.rerank_score,
        }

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
        else:
            stage, reason = "absent", f"the scope has no such {self._plan.family.name}"
        return {"artifact_id": artifact_id, "stage": stage, "reason": reason, "channels": reasons}

    def _fate_after_retrieval(self, artifact_id: str) -> tuple[str, str]:
        last_seen: tuple[int, Candidate] | None = None
        for step in self._selection.stages:
            still = [(rank, c) for rank, c in enumerate(step.left, 1) if c.artifact_id == artifact_id]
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
            case "rerank_budget":
                return f"it has rank {rank}, and the reranker sees {len(step.left)}"
            case "fetch":
                return "it left search while this search ran"
            case "rerank":
                return "the reranker left it out"
            case "thresholds":
                return f"its score of {candidate.final_score:.4g} is under the profile's threshold of {floor:.4g}"
        return f"it has rank {rank}, and the limit is {request.limit}"


def _dates_named(period: Period) -> Json:
    days = period.first, period.last
    first, last = (f"--{day:%m-%d}" if period.every_year else day.isoformat() for day in days)
    return {"text": period.text, "first": first, "last": last}


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)
