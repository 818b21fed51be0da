import pytest

from retrieval.modes import best_mode, may_fall_back_to_text
from schemas.api.search import SearchRequest
from schemas.families import ATOMIC, SKILL, TOPIC
from schemas.settings.profiles import Weights

VECTOR_OPTIONS = [
    {"admission": {"min_semantic_similarity": 0.3}},
    {"fusion": {"method": "rrf", "params": {"weights": {"detail_vector": 0}}}},
]


def request(**fields):
    return SearchRequest(query="q", **fields)


@pytest.mark.parametrize(
    ("family", "has_model", "mode"),
    [(ATOMIC, True, "hybrid"), (ATOMIC, False, "text"), (SKILL, True, "text")],
)
def test_a_search_without_a_mode_is_hybrid_if_possible(family, has_model, mode):
    assert best_mode(family, request(), has_model) == mode


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize("mode", ["text", "vector", "hybrid"])
def test_a_named_mode_is_kept(mode, has_model):
    assert best_mode(ATOMIC, request(mode=mode), has_model) == mode


@pytest.mark.parametrize("options", VECTOR_OPTIONS)
def test_options_for_the_vector_channels_rule_out_text(options):
    assert best_mode(TOPIC, request(**options), False) == "hybrid"
    assert not may_fall_back_to_text(TOPIC, request(**options), Weights())


def test_text_stands_in_only_if_it_has_a_weight():
    assert may_fall_back_to_text(TOPIC, request(), Weights())
    assert not may_fall_back_to_text(TOPIC, request(), Weights(lexical=0))
