"""The rules: steps on either node, with crashes and races, and the checks that follow them."""

import dataclasses

from hypothesis import HealthCheck, Phase, settings
from hypothesis import seed as with_seed
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.stateful import bulk, reads
from tests.stateful import strategies as draw
from tests.stateful.faults import Dice
from tests.stateful.model import TOPIC
from tests.stateful.steps import SCOPES
from tests.stateful.world import World

MOST_RERUNS = 4
any_search = draw.searches(st.none())
"""Its scope is filled in later."""


class StoreMachine(RuleBasedStateMachine):
    """Only a drawn node is checked after a step, so the other's caches fall behind."""

    def __init__(self, lab):
        super().__init__()
        self.lab, self.world, self.dice = lab, None, Dice()

    @initialize(
        huge_scope_rows=st.sampled_from([3, 12, 2, 20]),
        cache_sizes=st.sampled_from([(2**30, 2**30), (2**30, 1), (2**30, 50_000)]),
        batches=draw.first_batches(),
    )
    def start(self, huge_scope_rows, cache_sizes, batches):
        self.world = World(self.lab, huge_scope_rows, cache_sizes)
        for batch in batches:
            self.world.run(batch)

    @rule(
        step=draw.any_write(draw.scope_ids),
        on=draw.nodes,
        seed=draw.seeds,
        reader=draw.nodes,
        search=any_search,
    )
    def write(self, step, on, seed, reader, search):
        if self.world.run(step, on, self.dice.trigger(seed, "write")).crashed_at:
            self.check([step], reader, search)

    @rule(
        step=draw.any_job(draw.scope_ids),
        on=draw.nodes,
        seed=draw.seeds,
        reader=draw.nodes,
        search=any_search,
    )
    def job(self, step, on, seed, reader, search):
        """A job that crashed is mostly run again, and may crash again."""
        crash = self.dice.trigger(seed, "job")
        for _ in range(1 + seed % MOST_RERUNS):
            has_crashed = self.world.run(step, on, crash).crashed_at
            self.check([step], reader, search)
            if not has_crashed:
                self.check_bytes(step)
                break

    @rule(step=draw.any_read(draw.scope_ids), on=draw.nodes, seed=draw.seeds)
    def read(self, step, on, seed):
        if self.world.run(step, on, self.dice.trigger(seed, "read")).crashed_at:
            self.world.run(step, on)

    @rule(race=draw.races, on=draw.nodes, seed=draw.seeds, reader=draw.nodes, search=any_search)
    def race(self, race, on, seed, reader, search):
        step, meanwhile = race
        pause = self.dice.trigger(seed, ("pause", step.is_job))
        crash = self.dice.trigger(seed + 1, "race") if seed % 2 else None
        faults = self.world.run(step, on, crash, pause, meanwhile)
        self.check([step, *meanwhile] if faults.paused_at else [step], reader, search)

    @rule(seed=draw.seeds, meanwhile=draw.cleanups, search=any_search)
    def export_and_restore(self, seed, meanwhile, search):
        if seed % 8 == 7:  # it takes long, and leaves all caches cold
            pause, crash = self.dice.trigger(seed, "export"), self.dice.trigger(seed, "restore")
            self.world.move_to_a_new_store(crash, pause, [meanwhile])
            self.check([meanwhile], 0, search)
            self.world.run(reads.ReadBytes())

    def check(self, steps, on, search):
        """The heads of each scope that the steps may have changed, and a search of it."""
        for scope_id in SCOPES:
            if any(step.scope_id in (None, scope_id) for step in steps):
                self.world.run(reads.ListMemories(scope_id), on)
                self.world.run(reads.ListArtifacts(scope_id, TOPIC), on)
                self.world.run(reads.ListTagged(scope_id, draw.TAGS), on)
                self.world.run(dataclasses.replace(search, scope_id=scope_id), on)

    def check_bytes(self, step):
        """Upkeep takes a few rounds over the last traces of a scope's id, if another process began the purge."""
        if isinstance(step, bulk.Compact | bulk.UpkeepRound):
            self.world.run(reads.ReadBytes(ids_too=isinstance(step, bulk.Compact)))

    def teardown(self):
        if self.world:
            self.world.close()


def run_machine(lab, seed, stores, steps):
    """A failure comes with the steps that led to it. It is not shrunk, which would take hours."""
    machines = []

    def new_machine():
        machines[:] = [StoreMachine(lab)]
        return machines[0]

    options = settings(
        max_examples=stores,
        stateful_step_count=steps,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        deadline=None,
        database=None,
    )
    try:
        run_state_machine_as_test(with_seed(seed)(new_machine), settings=options)
    except Exception as error:
        error.add_note("\n".join(["The last store's history:", *machines[0].world.history]))
        raise
