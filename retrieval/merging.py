"""Merging several scopes' rankings into those of one, as if one scope held them all."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retrieval.pipeline import Retrieval
from retrieval.query import CorpusStatistics
from retrieval.ranking import ChannelReport, ChannelResult, Distribution, Floats, Measurements, Ranking
from schemas.families import ATOMIC

TEXT, VECTOR = (channel.name for channel in ATOMIC.channels)
MEASURED_BY_VECTORS = "similarity", "previous", "previous_similarity"


def hit_key(scope_number: int, artifact_id: str) -> str:
    """What names an artifact in a search of several scopes. No artifact's id holds a slash."""
    return f"{scope_number}/{artifact_id}" if scope_number else artifact_id


def is_of_a_further_scope(key: str) -> bool:
    return "/" in key


def split_hit_key(key: str) -> tuple[int, str]:
    number, _, artifact_id = key.rpartition("/")
    return int(number or 0), artifact_id


def pooled_statistics(results: Sequence[ChannelResult]) -> CorpusStatistics:
    each = [result.statistics for result in results if result.statistics]
    frequencies: Counter[str] = Counter()
    for own in each:
        frequencies.update(dict(own.frequencies))
    size = sum(own.size for own in each)
    mean_length = sum(own.size * own.mean_length for own in each) / size if size else 1
    return CorpusStatistics(size, mean_length, tuple(frequencies.items()))


class _Scale(NamedTuple):
    """Takes one scope's scores to the common scale."""

    factor: float = 1
    offset: float = 0

    def of(self, scores: Floats) -> Floats:
        return scores * self.factor + self.offset


def merged(retrievals: Sequence[Retrieval], models: Sequence[str | None], why_scope: int) -> Retrieval:
    """The rankings have distributions, plain cosines, and BM25 from pooled statistics. `models` has each scope's."""
    plan = max((each.plan for each in retrievals), key=lambda plan: sum(map(bool, plan.weights.values())))
    candidates = [_candidates(each) for each in retrievals]
    priors = _merged_columns(retrievals, candidates, lambda distribution: distribution.priors)
    measured = _merged_columns(retrievals, candidates, lambda distribution: distribution.measured.by_name())
    rankings: dict[str, Ranking] = {}
    for channel in plan.weights:
        voting = {
            number: each.rankings[channel]
            for number, each in enumerate(retrievals)
            if channel in each.rankings and (channel != VECTOR or each.rankings[channel].distribution)
        }
        scales = _vector_scales(voting, models) if channel == VECTOR else _text_scales(voting)
        ranking = _merged_ranking(voting, scales, why_scope)
        if plan.query.wants_distribution:
            distribution = _merged_distribution(voting, scales, candidates, ranking, rankings.get(TEXT))
            own = {
                name: values
                for name, values in measured.items()
                if (name in MEASURED_BY_VECTORS) == (channel == VECTOR)
            }
            ranking = ranking._replace(
                distribution=distribution._replace(priors=priors, measured=Measurements.of(own))
            )
        rankings[channel] = ranking
    degraded = tuple(dict.fromkeys(reason for each in retrievals for reason in each.degraded))
    calls = [call for each in retrievals for call in each.calls]
    return Retrieval(plan, rankings, degraded, max(each.seconds for each in retrievals), calls)


def _candidates(retrieval: Retrieval) -> dict[str, int]:
    """What any channel found in one scope, with its position in that scope's distributions."""
    positions: dict[str, int] = {}
    for ranking in retrieval.rankings.values():
        if ranking.distribution:
            positions.update(zip(ranking.artifact_ids, ranking.distribution.positions.tolist(), strict=True))
    return positions


def _merged_columns(
    retrievals: Sequence[Retrieval],
    candidates: list[dict[str, int]],
    columns_of: Callable[[Distribution], Mapping[str, NDArray[Any]]],
) -> dict[str, NDArray[np.float32]]:
    """The distributions' priors or measurements. A scope that lacks one has 0, or no vote if it is the model's."""
    columns: dict[str, NDArray[np.float32]] = {}
    start, total = 0, sum(map(len, candidates))
    for retrieval, own in zip(retrievals, candidates, strict=True):
        for ranking in reversed(retrieval.rankings.values()):  # the lexical channel has the last word
            for name, values in (columns_of(ranking.distribution) if ranking.distribution else {}).items():
                column = columns.setdefault(
                    name, np.full(total, np.nan if name in MEASURED_BY_VECTORS else 0, np.float32)
                )
                column[start : start + len(own)] = values[[*own.values()]]
        start += len(own)
    return columns


def _text_scales(rankings: dict[int, Ranking]) -> dict[int, _Scale]:
    """Another analyzer makes other tokens of the query, and so another full score."""
    full = max(ranking.full_score for ranking in rankings.values())
    return {number: _Scale(full / (ranking.full_score or 1)) for number, ranking in rankings.items()}


def _vector_scales(rankings: dict[int, Ranking], models: Sequence[str | None]) -> dict[int, _Scale]:
    """Two models' cosines compare only by how far they stand out. The model with the most heads sets the scale."""
    by_model: dict[str | None, list[tuple[Distribution, _Scale]]] = {}
    for number, ranking in rankings.items():
        assert ranking.distribution is not None
        by_model.setdefault(models[number], []).append((ranking.distribution, _Scale()))
    moments = {model: _pooled(distributions) for model, distributions in by_model.items()}
    _, mean, deviation = common = max(moments.values(), default=(0, 0, 0))
    scales = {}
    for model, own in moments.items():
        factor = 1 if own == common else deviation / own[2] if own[2] else 0
        scales[model] = _Scale(factor, mean - factor * own[1])
    return {number: scales[models[number]] for number in rankings}


def _pooled(parts: Sequence[tuple[Distribution, _Scale]]) -> tuple[int, float, float]:
    """The size, mean and deviation of all their scores together."""
    if not (size := sum(own.size for own, _ in parts)):
        return 0, 0, 0
    moments = [
        (own.size, own.mean * factor + offset, own.deviation * factor) for own, (factor, offset) in parts
    ]
    mean = sum(count * own_mean for count, own_mean, _ in moments) / size
    variance = sum(count * (own**2 + (own_mean - mean) ** 2) for count, own_mean, own in moments) / size
    return size, mean, math.sqrt(variance) if variance > (1e-12 * mean) ** 2 else 0


def _merged_ranking(rankings: dict[int, Ranking], scales: dict[int, _Scale], why_scope: int) -> Ranking:
    rows = sorted(
        (-score, hit_key(number, ranking.artifact_ids[at]), number, at)
        for number, ranking in rankings.items()
        for at, score in enumerate(scales[number].of(np.array(ranking.scores)).tolist())
    )
    sources = [(rankings[number], at) for _, _, number, at in rows]
    ranking = Ranking(
        [row[1] for row in rows],
        [own.revisions[at] for own, at in sources],
        [-row[0] for row in rows],
        range(1, len(rows) + 1),
        [own.parts[at] for own, at in sources],
        has_subject=all(own.has_subject for own in rankings.values()),
    )
    if any(own.passage_counts for own in rankings.values()):
        matches = [own.matches_of(at) for own, at in sources]
        ranking = ranking._replace(
            passage_counts=list(map(len, matches)), passage_matches=np.concatenate(matches)
        )
    if (reports := {number: own.report for number, own in rankings.items() if own.report}) or not rankings:
        report = ChannelReport(
            sum(own.searched for own in reports.values()),
            sum(own.admitted for own in reports.values()),
            [reports[number].terms[at] for _, _, number, at in rows if reports[number].terms],
            reports[why_scope].verdict if why_scope in reports else None,
        )
        ranking = ranking._replace(report=report, plain_cosines=[own.raw(at) for own, at in sources])
    return ranking


def _merged_distribution(
    rankings: dict[int, Ranking],
    scales: dict[int, _Scale],
    candidates: list[dict[str, int]],
    ranking: Ranking,
    text: Ranking | None,
) -> Distribution:
    """It lists every scope's candidates, one scope after another, as the other channel's does."""
    keys = [hit_key(number, id_) for number, own in enumerate(candidates) for id_ in own]
    starts = np.cumsum([0, *map(len, candidates)]).tolist()
    parts = {number: own.distribution for number, own in rankings.items() if own.distribution}
    size, mean, deviation = _pooled([(own, scales[number]) for number, own in parts.items()])
    scores, raws = np.full(len(keys), np.nan), np.full(len(keys), np.nan)
    if text and (words := text.distribution) and words.deviation:
        # Where a scope's vectors say nothing, its words count for both, or it could never lead.
        scores = mean + deviation * (words.scores - words.mean) / words.deviation
    for number, own in parts.items():
        here, positions = slice(starts[number], starts[number + 1]), list(candidates[number].values())
        if own.size and scales[number].factor:
            scores[here] = scales[number].of(own.scores[positions])
        if own.raws is not None:
            raws[here] = own.raws[positions]
    columns = {key: column for column, key in enumerate(keys)}
    listed = np.array([columns[key] for key in ranking.artifact_ids], np.intp)
    best = max((own.best for own in parts.values()), default=0)
    return Distribution(scores, mean, deviation, listed, {}, raws, size, best=best)
