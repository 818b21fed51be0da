"""The stateful test, for as long as it takes to inject some number of crashes."""

import itertools
import multiprocessing
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import click

from tests.failpoints import NAMES
from tests.stateful.machine import run_machine
from tests.stateful.world import open_lab

STORES, RULES = 10, 25  # for each seed of Hypothesis
MOST_DIFFERENCES = 10  # for each process


class Tally(NamedTuple):
    crashes: Counter
    pauses: Counter
    totals: Counter


def soak(crashes, seeds):
    differences = 0
    with open_lab() as lab:
        for seed in seeds:
            try:
                run_machine(lab, seed, STORES, RULES)
            except Exception as error:
                differences += 1
                print(
                    f"A difference with --seed {seed}:",
                    *traceback.format_exception(error),
                    sep="\n",
                    flush=True,
                )
            print(f"seed {seed}: {lab.crashes.total()} of {crashes} crashes", file=sys.stderr)
            if lab.crashes.total() >= crashes or differences == MOST_DIFFERENCES:
                break
    totals = Counter(steps=lab.steps, differences=differences, seconds=time.process_time())
    return Tally(lab.crashes, lab.pauses, totals)


@click.command(help=__doc__)
@click.option("--crashes", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True, help="The first of consecutive seeds.")
@click.option("--processes", type=click.IntRange(1), default=1, show_default=True)
def main(crashes, seed, processes):
    seeds = [range(seed + number, sys.maxsize, processes) for number in range(processes)]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        tallies = list(pool.map(soak, itertools.repeat(-(-crashes // processes)), seeds))
    crashed, paused, totals = (sum(counters, Counter()) for counters in zip(*tallies, strict=True))
    rows = [(name, crashed[name], paused[name]) for name in sorted(NAMES)]
    for row in [("Failpoint", "Crashes", "Pauses"), *rows, ("All", crashed.total(), paused.total())]:
        print("{:40}{:>8}{:>8}".format(*row))
    print(f"{totals['steps']} steps checked in {totals['seconds']:.0f} s of processor time")
    print(f"Differences from the model: {totals['differences']}")
    sys.exit(1 if totals["differences"] else 0)


if __name__ == "__main__":
    main()
