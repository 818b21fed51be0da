from tests.stateful.machine import run_machine
from tests.stateful.world import open_lab


def test_the_store_agrees_with_the_model_through_crashes_and_races():
    with open_lab() as lab:
        run_machine(lab, seed=1, stores=7, rules=20)
    assert lab.crashes and lab.pauses
