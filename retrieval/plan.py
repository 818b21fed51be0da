"""Checking a search request against its family's rules, and settling everything it left open."""

from typing import NamedTuple

from retrieval.analysis import load_analyzer
from retrieval.profiles import CLASSIC
from retrieval.ranking import Filter, Lookup
from schemas.errors import invalid
from schemas.families import TYPES_BY_MODE, ChannelType, Family, Mode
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
    rank_constant: int | None
    """None where there is nothing to fuse, and the score is BM25's own."""
    min_score: float
    limit: int
    rerank_pool: int


def plan_search(family: Family, request: SearchRequest, mode: Mode, defaults: Weights, analyzer: str) -> Plan:
    _check_against_family(family, request, mode, analyzer)
    admission = _admission(request, mode)
    lookup = Lookup(
        family.name,
        request.query,
        to_filter(request.filters),
        CLASSIC.depth(request.limit),
        admission.lexical_coverage,
        admission.lexical_min_matched_terms,
        admission.min_semantic_similarity,
    )
    fusion = request.fusion.params if request.fusion else DEFAULT_FUSION
    return Plan(
        mode,
        lookup,
        _weights(family, request, mode, defaults),
        fusion.rank_constant if len(family.channels) > 1 else None,
        request.min_score,
        request.limit,
        CLASSIC.rerank_pool(request.limit),
    )


def asks_for_vectors(family: Family, request: SearchRequest) -> bool:
    """Whether a request without a mode spells out something that only a vector channel can honour."""
    admission = request.admission.model_fields_set if request.admission else set()
    weights = request.fusion.params.weights if request.fusion else {}
    return "min_semantic_similarity" in admission or any(
        c.name in weights for c in family.channels_of("vector")
    )


def can_do_without_vectors(family: Family, request: SearchRequest, defaults: Weights) -> bool:
    weights = _weights(family, request, "hybrid", defaults)
    return not asks_for_vectors(family, request) and any(
        weights[c.name] for c in family.channels_of("lexical")
    )


def to_filter(filters: Filters | None) -> Filter:
    if filters is None:
        return Filter()
    if filters.tags is None and "tag_match" in filters.model_fields_set:
        raise invalid(["filters", "tag_match"], "needs tags")
    return Filter(filters.kind, tuple(map(tag_key, filters.tags or ())), filters.tag_match == "all")


def _check_against_family(family: Family, request: SearchRequest, mode: Mode, analyzer: str) -> None:
    if request.limit > family.max_limit:
        raise invalid(["limit"], f"must be at most {family.max_limit} for {family.name}")
    if len(request.query) > family.max_query_length:
        raise invalid(["query"], f"must have at most {family.max_query_length} characters for {family.name}")
    if mode != "text" and not family.has_vectors:
        raise invalid(["mode"], f"must be 'text' for {family.name}")
    if request.fusion and len(family.channels) == 1:
        raise invalid(["fusion"], f"{family.name} has one channel, and so nothing to fuse")
    if request.filters and not family.takes_filters and (given := request.filters.model_fields_set):
        raise invalid(["filters", min(given)], f"{family.name} takes no filters")
    if family.max_query_terms and mode != "vector":
        terms = len(load_analyzer(analyzer).query(request.query).words)
        if terms > family.max_query_terms:
            raise invalid(
                ["query"], f"has {terms} terms; the limit is {family.max_query_terms} for {family.name}"
            )


def _admission(request: SearchRequest, mode: Mode) -> Admission:
    if request.admission is None:
        return DEFAULT_ADMISSION
    for name, channel_type in TYPE_OF_ADMISSION_FIELD.items():
        if name in request.admission.model_fields_set and channel_type not in TYPES_BY_MODE[mode]:
            raise invalid(["admission", name], f"has no effect in mode {mode!r}")
    return request.admission


def _weights(family: Family, request: SearchRequest, mode: Mode, defaults: Weights) -> dict[str, float]:
    enabled = [channel for channel in family.channels if channel.type in TYPES_BY_MODE[mode]]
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
