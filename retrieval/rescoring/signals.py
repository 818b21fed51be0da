"""The signals that the second stage adds to a candidate's sum. Each has a weight in a profile's `signals`."""

from collections.abc import Mapping, Sequence

import numpy as np

from retrieval.fusion import Fused
from retrieval.ranking import Floats, Ranking
from retrieval.rescoring.question import wanted_by
from retrieval.rescoring.traits import Traits

FEW_RECORDS = 50  # among fewer a z-score says little, and the cosine itself has to


def measurements(fused: Fused, rankings: Sequence[Ranking]) -> dict[str, Floats]:
    """What the channels have measured of each candidate."""
    measured, positions = dict[str, Floats](), fused.candidates.positions
    for ranking in rankings:
        if distribution := ranking.distribution:
            measured |= distribution.measured.at(positions).by_name()
            if "thread" in distribution.measured.names:
                measured["match"], measured["thread"] = (
                    measured["thread"],
                    measured["thread"] / (distribution.best or 1),
                )
            if "previous" in distribution.measured.names:
                measured["previous"] = (measured["previous"] - distribution.mean) / (
                    distribution.deviation or np.inf
                )
    return measured


def channel_signals(measured: Mapping[str, Floats], size: int) -> dict[str, Floats]:
    """Those that need no record to be read. `size` is the scope's."""
    signals = {name: measured[name] for name in ("nearby", "fresh", "thread") if name in measured}
    if "answers" in measured:
        signals["follow_up"] = measured["follow_up"] * measured["answers"]
    if "similarity" in measured:
        # Where the model has no vote, the words speak for it.
        similarity = _or_else(measured["similarity"], measured.get("coverage", 0.0))
        signals["similarity"] = similarity * (FEW_RECORDS / (FEW_RECORDS + size))
    if "previous" in measured and "answers" in measured:
        signals["reply"] = _or_else(measured["previous"] * measured["answers"], 0.0)
    return signals


def text_signals(query: str, records: Sequence[Traits]) -> dict[str, list[float]]:
    signals = {"statement": [each.statement for each in records]}
    match wanted_by(query.lower()):
        case "time":
            signals["answer_kind"] = [float(each.has_time) for each in records]
        case "number":
            signals["answer_kind"] = [float(each.has_number) for each in records]
        case "name":
            signals["new_name"] = [
                0.0 if all(map(query.__contains__, each.names)) else 1.0 for each in records
            ]
    return signals


def _or_else(values: Floats, others: Floats | float) -> Floats:
    return np.asarray(np.where(np.isnan(values), others, values))
