"""Clients against a cluster that suffers faults in a seeded order. `run.py` says how to choose them."""

import pytest

from tests.faults.sandbox import run_in_sandbox


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_no_fault_loses_revives_or_confuses_anything(place, tmp_path):
    assert run_in_sandbox("tests.faults.run", place, tmp_path) == 0, "its output says why"
