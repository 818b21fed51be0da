"""Checking a search request against its family's rules, and settling everything it left open."""

from typing import NamedTuple

from retrieval.profiles import CLASSIC
from retrieval.ranking import Filter, Lookup
from schemas.errors import ScopefuseError, invalid
from schemas.families import TYPES_BY_MODE, Channel, ChannelType, Family, Mode
from schemas.fields import tag_key
from schemas.search import Admission, Filters, FusionParams, SearchRequest
from schemas.settings import Weights

DEFAULT_ADMISSION = Admission()
DEFAULT_FUSION = FusionParams()
TYPE_OF_ADMISSION_FIELD: dict[str, ChannelType] = {
    "lexical_coverage": "lexical",
    "lexical_min_matched_terms": "lexical",
    "min_semantic_similarity": "vector",
}


class Plan(NamedTuple):
    mode: Mode
    lookup: Lookup
    weights: dict[str, float]
    """Of each enabled channel."""
    rank_constant: int
    min_score: float
    limit: int


def plan_search(family: Family, request: SearchRequest, defaults: Weights, no_vectors: str | None) -> Plan:
    """`no_vectors` is why the scope cannot be searched by vector, if it cannot."""
    if request.limit > family.max_limit:
        raise invalid(["limit"], f"must be at most {family.max_limit} for {family.name}")
    mode = request.mode or "text"
    enabled = [channel for channel in family.channels if channel.type in TYPES_BY_MODE[mode]]
    admission = _admission(request, mode)
    lookup = Lookup(
        family.name,
        request.query,
        to_filter(request.filters, "filters"),
        CLASSIC.depth(request.limit),
        admission.lexical_coverage,
        admission.lexical_min_matched_terms,
        admission.min_semantic_similarity,
    )
    weights = _weights(request, mode, enabled, defaults)
    if mode != "text" and no_vectors:
        message = f"mode: {mode!r} needs vectors, but {no_vectors}"
        raise ScopefuseError("artifact_search_not_supported", message, {"field": "mode"})
    fusion = request.fusion.params if request.fusion else DEFAULT_FUSION
    return Plan(mode, lookup, weights, fusion.rank_constant, request.min_score, request.limit)


def to_filter(filters: Filters | None, *path: str) -> Filter:
    if filters is None:
        return Filter()
    if filters.tags is None and "tag_match" in filters.model_fields_set:
        raise invalid([*path, "tag_match"], "needs tags")
    return Filter(filters.kind, tuple(map(tag_key, filters.tags or ())), filters.tag_match == "all")


def _admission(request: SearchRequest, mode: Mode) -> Admission:
    if request.admission is None:
        return DEFAULT_ADMISSION
    for name, channel_type in TYPE_OF_ADMISSION_FIELD.items():
        if name in request.admission.model_fields_set and channel_type not in TYPES_BY_MODE[mode]:
            raise invalid(["admission", name], f"has no effect in mode {mode!r}")
    return request.admission


def _weights(
    request: SearchRequest, mode: Mode, enabled: list[Channel], defaults: Weights
) -> dict[str, float]:
    if request.fusion is None:
        return {c.name: getattr(defaults, c.type) if mode == "hybrid" else 1.0 for c in enabled}
    weights = {channel.name: 1.0 for channel in enabled}
    for name, weight in request.fusion.params.weights.items():
        if name not in weights:
            reason = f"is not a channel of mode {mode!r}; there are: {', '.join(weights)}"
            raise invalid(["fusion", "params", "weights", name], reason)
        weights[name] = weight
    if not any(weights.values()):
        raise invalid(["fusion", "params", "weights"], "must not all be 0")
    return weights
