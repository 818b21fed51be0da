from retrieval.context.priors import PRIORS
from schemas.settings.profiles import Priors


def test_each_prior_has_a_weight_and_each_weight_a_prior():
    assert list(PRIORS) == list(Priors.model_fields)
