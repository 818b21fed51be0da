from tests.stateful.machine import run_machine
from tests.stateful.world import open_lab


def test_the_store_agrees_with_the_model_through_crashes_and_races():
    with open_lab() as lab:
        for seed in range(1, 4):
            run_machine(lab, seed)
    assert lab.crashes and lab.pauses
