import numpy as np

from retrieval.evaluation.fitting import FEATURES, Example, as_settings, fit
from schemas.settings.profiles import Profile

NAMES = [name for _, name in FEATURES]
START = np.array([0.5, 0.5, *[1] * (len(NAMES) - 2)])


def examples(count, **truth):
    """The labels follow a sum with these weights."""
    rng, weights = np.random.default_rng(0), np.array([truth.get(name, 0) for name in NAMES])
    every = rng.normal(size=(count, 20, len(NAMES)))
    return [Example(own, 1.0 * (own @ weights == (own @ weights).max())) for own in every]


def test_it_finds_the_weights_behind_the_labels_and_none_below_zero():
    fitted = as_settings(fit(examples(400, lexical=0.5, vector=0.5, date=2, reply=-1), START, pull=1))
    Profile.model_validate(fitted)
    assert 1.5 < fitted["priors"]["date"] < 2.5
    assert fitted["signals"]["reply"] == 0
    assert max(fitted["signals"].values()) < 0.3


def test_few_labels_move_the_weights_less_than_many():
    truth = dict.fromkeys(NAMES, 1) | {"date": 4}
    few, many = (fit(examples(count, **truth), START, pull=100)[NAMES.index("date")] for count in (10, 400))
    assert 1 < few < many


def test_what_is_not_named_or_never_varies_keeps_its_weight():
    own = [
        one._replace(features=one.features * (np.array(NAMES) != "reply"))
        for one in examples(100, lexical=1, date=5)
    ]
    changed = fit(own, START, pull=1, only=["date", "reply"]) != START
    assert changed.nonzero()[0].tolist() == [NAMES.index("date")]
