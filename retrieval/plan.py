"""Checking a search request against its family's rules, and settling everything it left open."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from retrieval.analysis import load_analyzer
from retrieval.context.contexts import MICROSECOND, microseconds
from retrieval.context.dates import periods_in
from retrieval.fusion import METHODS, POOL, SATURATION
from retrieval.ranking import NO_FILTER, Filter, Lookup, Reach, WantedPriors
from schemas.api.search import Admission, Filters, FusionParams, SearchRequest
from schemas.errors import invalid
from schemas.families import TYPES_BY_MODE, ChannelType, Family, Mode
from schemas.fields import tag_key
from schemas.settings.profiles import Neighbours, Priors, Profile, Weights

DEFAULT_ADMISSION = Admission()
TYPE_OF_ADMISSION_FIELD: dict[str, ChannelType] = {
    "lexical_coverage": "lexical",
    "lexical_min_matched_terms": "lexical",
    "min_semantic_similarity": "vector",
}


class Setting(NamedTuple):
    """What a search takes from its surroundings."""

    profile_name: str
    profile: Profile
    weights: Weights
    """The deployment's."""
    analyzer: str


class Plan(NamedTuple):
    mode: Mode
    lookup: Lookup
    weights: dict[str, float]
    """Of each enabled channel."""
    method: str
    params: FusionParams
    min_score: float
    limit: int
    setting: Setting


def plan_search(family: Family, request: SearchRequest, mode: Mode, setting: Setting) -> Plan:
    _check_against_family(family, request, mode, setting.analyzer)
    profile = setting.profile
    fusion = request.fusion or profile.fusion
    method = fusion.method if len(family.channels) > 1 else SATURATION
    weights = _weights(family, request, mode, setting)
    if method == "bm25_scored" and fusion.params.lexical_weight:
        weights[POOL] = fusion.params.lexical_weight
    admission = _admission(
        request, mode, profile.admission if family.takes_whole_profile else DEFAULT_ADMISSION
    )
    lookup = Lookup(
        family.name,
        request.query,
        to_filter(request.filters),
        profile.depth(request.limit),
        admission.lexical_coverage,
        admission.lexical_min_matched_terms,
        admission.min_semantic_similarity,
        **_context_options(profile, request, method) if family.takes_whole_profile else {},
        wants_spread=METHODS[method].needs_spread,
        wants_report=request.wants_explanation,
        why=request.why,
    )
    return Plan(mode, lookup, weights, method, fusion.params, request.min_score, request.limit, setting)


def for_an_uncovered_script(plan: Plan, family: Family, request: SearchRequest) -> Plan:
    """With the vector channels muted, if the profile wants that and the request leaves it open."""
    muted = {channel.name: 0.0 for channel in family.channels_of("vector")}
    named = request.fusion.params.weights if request.fusion else {}
    has_text = any(plan.weights.get(channel.name) for channel in family.channels_of("lexical"))
    if plan.setting.profile.mute_uncovered_script and has_text and muted.keys().isdisjoint(named):
        return plan._replace(weights=plan.weights | muted)
    return plan


def asks_for_vectors(family: Family, request: SearchRequest) -> bool:
    """Whether a request without a mode spells out something that only a vector channel can honour."""
    admission = request.admission.model_fields_set if request.admission else set()
    weights = request.fusion.params.weights if request.fusion else {}
    return "min_semantic_similarity" in admission or any(
        c.name in weights for c in family.channels_of("vector")
    )


def can_do_without_vectors(family: Family, request: SearchRequest, setting: Setting) -> bool:
    weights = _weights(family, request, "hybrid", setting)
    return not asks_for_vectors(family, request) and any(
        weights[c.name] for c in family.channels_of("lexical")
    )


def to_filter(filters: Filters | None) -> Filter:
    if filters is None:
        return NO_FILTER
    if filters.tags is None and "tag_match" in filters.model_fields_set:
        raise invalid(["filters", "tag_match"], "needs tags")
    since, until = (microseconds(time) if time else None for time in (filters.since, filters.until))
    if since is not None and until is not None and until < since:
        raise invalid(["filters", "until"], "must not lie before `since`")
    tag_keys = tuple(map(tag_key, filters.tags or ()))
    return Filter(filters.kind, tag_keys, filters.tag_match == "all", filters.thread, since, until)


def _context_options(profile: Profile, request: SearchRequest, method: str) -> dict[str, Any]:
    return {
        "lexical_neighbours": _reach(profile.lexical_neighbours),
        "vector_neighbours": _reach(profile.vector_neighbours),
        "centred": profile.centred_vectors,
        "priors": _priors(profile.priors, request) if METHODS[method].needs_spread else None,
    }


def _reach(neighbours: Neighbours) -> Reach:
    if not (neighbours.before or neighbours.after):
        return ()
    before = [(-distance, weight) for distance, weight in enumerate(neighbours.before, 1)]
    return tuple(link for link in (*before, *enumerate(neighbours.after, 1)) if link[1])


def _priors(weights: Priors, request: SearchRequest) -> WantedPriors | None:
    if not (weights.length or weights.date or weights.author):
        return None
    now = datetime.fromisoformat(request.now) if request.now else datetime.now(UTC)
    periods = periods_in(request.query, now.date()) if weights.date else ()
    offset = (now.utcoffset() or timedelta()) // MICROSECOND
    return WantedPriors(weights.length, weights.date, weights.author, periods, offset)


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


def _admission(request: SearchRequest, mode: Mode, defaults: Admission) -> Admission:
    if request.admission is None:
        return defaults
    for name, channel_type in TYPE_OF_ADMISSION_FIELD.items():
        if name in request.admission.model_fields_set and channel_type not in TYPES_BY_MODE[mode]:
            raise invalid(["admission", name], f"has no effect in mode {mode!r}")
    return defaults.model_copy(update=request.admission.model_dump(exclude_unset=True))


def _weights(family: Family, request: SearchRequest, mode: Mode, setting: Setting) -> dict[str, float]:
    enabled = [channel for channel in family.channels if channel.type in TYPES_BY_MODE[mode]]
    if request.fusion is None:
        defaults = setting.profile.weights or setting.weights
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
