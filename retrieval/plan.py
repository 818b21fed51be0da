"""Checking a search request against its family's rules, and settling everything it left open."""

from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import NamedTuple

from retrieval.analysis import load_analyzer
from retrieval.analysis.courtesy import content_of
from retrieval.context.dates import Period, periods_in
from retrieval.fusion import METHODS, POOL_BM25, SATURATION
from retrieval.query import ChannelQuery, PriorWeights, Window
from schemas.api.search import Admission, FusionParams, SearchRequest
from schemas.errors import invalid
from schemas.families import TYPES_BY_MODE, ChannelType, Family, Mode
from schemas.fields import MICROSECOND
from schemas.settings.profiles import Neighbours, Priors, Profile, Weights
from schemas.settings.root import Settings

NO_SIGNALS = Profile()  # default admission, and no neighbours, centring or priors
TYPE_OF_ADMISSION_FIELD: dict[str, ChannelType] = {
    "lexical_coverage": "lexical",
    "lexical_min_matched_terms": "lexical",
    "min_semantic_similarity": "vector",
}


class Plan(NamedTuple):
    family: Family
    request: SearchRequest
    mode: Mode
    query: ChannelQuery
    weights: dict[str, float]  # by the name of each enabled channel
    method: str
    params: FusionParams
    profile_name: str
    profile: Profile
    analyzer: str
    keeps_only_relevant: bool


def plan_search(
    family: Family, request: SearchRequest, mode: Mode, profile_name: str, settings: Settings, analyzer: str
) -> Plan:
    _check_against_family(family, request, mode, analyzer)
    profile = settings.profiles[profile_name]
    fusion = request.fusion or profile.fusion
    method = fusion.method if len(family.channels) > 1 else SATURATION
    weights = channel_weights(family, request, mode, profile.weights or settings.weights)
    if method == "bm25_scored" and fusion.params.lexical_weight:
        weights[POOL_BM25] = fusion.params.lexical_weight
    signals = profile if family.takes_whole_profile else NO_SIGNALS
    admission = _admission(request, mode, request.default_admission(signals.admission))
    is_summed = METHODS[method].needs_distribution
    priors, periods, utc_offset = _priors(signals.priors, request) if is_summed else ((), (), 0)
    is_gated, folds = (
        wanted and not request.fill for wanted in (signals.only_relevant, signals.fold_repeats)
    )
    is_rescored = is_summed and (bool(periods) or signals.newer_first or any(vars(signals.signals).values()))
    wants_signals = is_rescored or is_gated or folds
    query = ChannelQuery(
        _subject(request.query, periods) if wants_signals else request.query,
        request.condition(),
        profile.depth(request.limit),
        admission.lexical_coverage,
        admission.lexical_min_matched_terms,
        admission.min_semantic_similarity,
        _window(signals.lexical_neighbours),
        _window(signals.vector_neighbours),
        signals.centred_vectors,
        priors,
        periods,
        utc_offset,
        is_summed or wants_signals,
        wants_signals,
        folds,
        request.fill and mode == "text",
        request.wants_explanation,
        request.why,
    )
    return Plan(
        family,
        request,
        mode,
        query,
        weights,
        method,
        fusion.params,
        profile_name,
        profile,
        analyzer,
        is_gated,
    )


def _subject(query: str, periods: tuple[Period, ...]) -> str:
    """Without courtesies, and without `yesterday`, which in a record means another day."""
    subject = content = content_of(query)
    for period in periods:
        subject = subject.replace(period.text, " ") if period.is_relative else subject
    return subject if any(map(str.isalnum, subject)) else content


def without_vectors(plan: Plan) -> Plan:
    """For a query that the model does not cover. Its weight goes to the words if the profile wants that."""
    muted = {channel.name: 0.0 for channel in plan.family.channels_of("vector")}
    named = plan.request.fusion.params.weights if plan.request.fusion else {}
    has_text = any(plan.weights.get(channel.name) for channel in plan.family.channels_of("lexical"))
    plan = plan._replace(query=plan.query._replace(fills=plan.request.fill))
    if plan.profile.mute_uncovered_script and has_text and muted.keys().isdisjoint(named):
        return plan._replace(weights=plan.weights | muted)
    return plan


def _window(neighbours: Neighbours) -> Window:
    if not (neighbours.before or neighbours.after):
        return ()
    before = [(-distance, weight) for distance, weight in enumerate(neighbours.before, 1)]
    return tuple(link for link in (*before, *enumerate(neighbours.after, 1)) if link[1])


def _priors(weights: Priors, request: SearchRequest) -> tuple[PriorWeights, tuple[Period, ...], int]:
    """The priors that count and, for that of the date, the query's periods and their UTC offset."""
    priors = tuple(filter(itemgetter(1), vars(weights).items()))
    if not weights.date:
        return priors, (), 0
    now = datetime.fromisoformat(request.now) if request.now else datetime.now(UTC)
    return priors, periods_in(request.query, now.date()), (now.utcoffset() or timedelta()) // MICROSECOND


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


def channel_weights(
    family: Family, request: SearchRequest, mode: Mode, defaults: Weights
) -> dict[str, float]:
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
