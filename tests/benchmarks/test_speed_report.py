from benchmarks.speed_report import Reading, compare


def test_the_ratio_is_the_median_of_the_rounds_ratios():
    rounds = {"ours": [900, 300, 400], "theirs": [100, 100, 250], "third": [1, 2, 3]}
    readings = [Reading(system, "text", "rate", value) for system in rounds for value in rounds[system]]
    assert compare(readings, "ours", "theirs") == [
        {
            "mode": "text",
            "measure": "rate",
            "systems": {
                "ours": {"median": 400, "min": 300, "max": 900},
                "theirs": {"median": 100, "min": 100, "max": 250},
            },
            "ratios": {"theirs": 3},
        }
    ]
