"""The stateful test, for as long as it takes to inject some number of crashes."""

import gc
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

MOST_DIFFERENCES = 10  # for each process


class Tally(NamedTuple):
    crashes: Counter
    pauses: Counter
    totals: Counter


def soak(crashes, seeds):
    stores = differences = 0
    with open_lab() as lab:
        gc.freeze()  # or each full collection walks through every library
        for seed in seeds:
            stores += 1
            try:
                run_machine(lab, seed)
            except Exception as error:
                differences += 1
                repeat = f"To repeat it: python -m tests.stateful.soak --crashes 1 --seed {seed}"
                print("".join(traceback.format_exception(error)), repeat, sep="", flush=True)
            print(f"seed {seed}: {lab.crashes.total()} of {crashes} crashes", file=sys.stderr)
            if lab.crashes.total() >= crashes or differences == MOST_DIFFERENCES:
                break
    totals = Counter(steps=lab.steps, stores=stores, differences=differences, seconds=time.process_time())
    return Tally(lab.crashes, lab.pauses, totals)


@click.command(help=__doc__)
@click.option("--crashes", type=click.IntRange(1), default=10_000, show_default=True)
@click.option("--seed", type=int, default=1, show_default=True, help="Of the first store.")
@click.option("--processes", type=click.IntRange(1), default=1, show_default=True)
def main(crashes, seed, processes):
    seeds = [range(seed + number, sys.maxsize, processes) for number in range(processes)]
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        tallies = list(pool.map(soak, itertools.repeat(-(-crashes // processes)), seeds))
    crashed, paused, totals = (sum(counters, Counter()) for counters in zip(*tallies, strict=True))
    rows = [(name, crashed[name], paused[name]) for name in sorted(NAMES)]
    for row in [("Failpoint", "Crashes", "Pauses"), *rows, ("All", crashed.total(), paused.total())]:
        print("{:40}{:>8}{:>8}".format(*row))
    print(
        f"{totals['steps']} steps on {totals['stores']} stores, in {totals['seconds']:.0f} s of processor time"
    )
    print(f"Differences from the model: {totals['differences']}")
    sys.exit(1 if totals["differences"] else 0)


if __name__ == "__main__":
    main()
