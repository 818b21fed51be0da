"""The mode of a search that leaves it to the server: hybrid if possible, and else text."""

from retrieval.plan import channel_weights
from schemas.api.search import SearchRequest
from schemas.families import Family, Mode
from schemas.settings.profiles import Weights


def best_mode(family: Family, request: SearchRequest, has_model: bool) -> Mode:
    """A request with options for the vector channels stays hybrid, to be refused rather than half obeyed."""
    is_hybrid = family.has_vectors and (has_model or _has_vector_options(family, request))
    return request.mode or ("hybrid" if is_hybrid else "text")


def may_fall_back_to_text(family: Family, request: SearchRequest, default_weights: Weights) -> bool:
    """Whether text alone can stand in for this hybrid search while the scope's model is unavailable."""
    weights = channel_weights(family, request, "hybrid", default_weights)
    has_text = any(weights[channel.name] for channel in family.channels_of("lexical"))
    return has_text and not _has_vector_options(family, request)


def _has_vector_options(family: Family, request: SearchRequest) -> bool:
    admission = request.admission.model_fields_set if request.admission else set()
    weights = request.fusion.params.weights if request.fusion else {}
    has_weight = any(channel.name in weights for channel in family.channels_of("vector"))
    return has_weight or "min_semantic_similarity" in admission
