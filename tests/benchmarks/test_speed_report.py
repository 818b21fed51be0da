from benchmarks.speed.report import Ratio, summed_up
from benchmarks.speed.rounds import Reading


def test_a_ratio_is_the_median_of_the_rounds_ratios_and_needs_both_sides():
    rounds = {"ours": [900, 300, 400], "theirs": [100, 100, 250]}
    readings = [Reading(system, "rate", value) for system in rounds for value in rounds[system]]
    ratios = [Ratio(other, ("ours", "rate"), (other, "rate")) for other in ("theirs", "absent")]
    assert summed_up(readings, ratios) == {
        "figures": {
            "ours": {"rate": {"median": 400, "min": 300, "max": 900}},
            "theirs": {"rate": {"median": 100, "min": 100, "max": 250}},
        },
        "ratios": {"theirs": {"median": 3, "min": 1.6, "max": 9}},
    }
