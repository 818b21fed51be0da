"""The rules: steps on either node, with crashes and races, and the checks that follow them."""

import dataclasses
from contextlib import closing
from typing import NamedTuple

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.stateful import bulk, memories, reads
from tests.stateful import strategies as draw
from tests.stateful.faults import Dice, at
from tests.stateful.model import TOPIC
from tests.stateful.steps import SCOPES
from tests.stateful.world import World

RULES = 25  # for each store
PAUSES_IN_A_MOVE = ["move.before_copy", "move.after_copy", "move.after_copy", "move.after_marker"]


class Cast(NamedTuple):
    """Which node takes a step, and how it is checked afterwards. A node that is left out falls behind."""

    on: int
    checked_on: int
    search: reads.Search | memories.Find


casts = st.builds(Cast, draw.nodes, draw.nodes, draw.any_search(st.none()))
traffic = st.lists(st.tuples(draw.any_request, casts), min_size=1, max_size=3)
"""Every rule has some, since Hypothesis turns a random set of the rules off for each store."""


class StoreMachine(RuleBasedStateMachine):
    def __init__(self, lab, seed):
        super().__init__()
        self.lab, self.world, self.dice = lab, None, Dice(seed)

    @initialize(
        huge_scope_rows=st.sampled_from([3, 12, 2, 20]),
        cache_sizes=st.sampled_from([(2**30, 2**30), (2**30, 1), (2**30, 50_000)]),
        batches=draw.first_batches(),
    )
    def start(self, huge_scope_rows, cache_sizes, batches):
        hypothesis.assume(batches[-2].items != batches[-3].items)  # skips the simplest case, always the first
        self.world = World(self.lab, huge_scope_rows, cache_sizes)
        for batch in batches:
            self.world.run(batch)

    @rule(requests=traffic)
    def serve(self, requests):
        for step, cast in requests:
            if self.world.run(step, cast.on, self.dice.trigger("request", 1 / 2)).crashed_at:
                self.check([step], cast)

    @rule(requests=traffic, step=draw.any_job(draw.scope_ids), cast=casts, runs=st.sampled_from([6, 1, 3]))
    def run_a_job(self, requests, step, cast, runs):
        """A job that crashed is mostly run again, and may crash again."""
        self.serve(requests)
        for _ in range(runs):
            has_crashed = self.world.run(step, cast.on, self.dice.trigger("job", 1 / 3)).crashed_at
            self.check([step], cast)
            if not has_crashed:
                self.check_bytes(step)
                break

    @rule(requests=traffic, race=draw.races, cast=casts)
    def race(self, requests, race, cast):
        self.serve(requests)
        step, meanwhile = race
        pause, crash = self.dice.trigger(type(step), 1 / 2), self.dice.trigger("race", 1 / 5)
        faults = self.world.run(step, cast.on, crash, pause, meanwhile)
        self.check([step, *meanwhile] if faults.paused_at else [step], cast)

    @rule(requests=traffic, step=draw.cleanups, meanwhile=draw.writes_to_each_scope, cast=casts)
    def write_during_a_move(self, requests, step, meanwhile, cast):
        """A scope moves only once, so `race` seldom meets that."""
        self.serve(requests)
        pause = at(self.dice.choice(PAUSES_IN_A_MOVE))
        self.world.run(step, cast.on, self.dice.trigger("race", 1 / 5), pause, meanwhile)
        self.check([step], cast)

    @rule(requests=traffic, expiry=draw.expiries, step=draw.cleanups, cast=casts)
    def expire(self, requests, expiry, step, cast):
        """The sweep crashes, or is overtaken by writes of the ids that it is about to erase."""
        self.serve(requests)
        add, meanwhile = expiry
        self.world.run(add, cast.on)
        self.world.run(memories.Wait())
        self.check([add], cast)
        if self.dice.random() < 1 / 3:
            self.world.run(step, cast.on, at("expiry.before_commit"))
        else:
            self.world.run(
                step, cast.on, self.dice.trigger("race", 1 / 5), at("expiry.before_commit"), meanwhile
            )
        self.check([add], cast)

    @rule(requests=traffic, expiry=draw.expiries, meanwhile=draw.cleanups, cast=casts)
    def export_and_restore(self, requests, expiry, meanwhile, cast):
        """Some memories have just expired, and are written again in the new store."""
        self.serve(requests)
        if self.dice.random() < 1 / 8:  # it takes long, and leaves all caches cold
            self.world.run(add := expiry[0], cast.on)
            self.world.run(memories.Wait())
            self.world.move_to_a_new_store(
                self.dice.trigger("restore", 1 / 3), self.dice.trigger("export"), [meanwhile]
            )
            self.check([meanwhile], cast)
            self.world.run(reads.ReadBytes())
            self.world.run(add, cast.on)
            self.check([add], cast)

    def check(self, steps, cast):
        """The heads of each scope that the steps may have changed, and a search of it."""
        for scope_id in SCOPES:
            if any(step.concerns(scope_id) for step in steps):
                for read in (
                    reads.ListMemories(scope_id),
                    memories.Browse(scope_id),
                    reads.ListArtifacts(scope_id, TOPIC),
                    reads.ListTagged(scope_id, draw.TAGS),
                    dataclasses.replace(cast.search, scope_id=scope_id),
                ):
                    self.world.run(read, cast.checked_on)

    def check_bytes(self, step):
        """Upkeep takes a few rounds over the last traces of a scope's id, if another process began the purge."""
        if isinstance(step, bulk.Compact | bulk.UpkeepRound):
            self.world.run(reads.ReadBytes(ids_too=isinstance(step, bulk.Compact)))

    def teardown(self):
        if self.world:
            with closing(self.world):
                if not self.world.has_failed:
                    self.world.check_everything()


def run_machine(lab, seed):
    """On one new store. A failure is not shrunk, which would take hours."""
    settings = hypothesis.settings(
        max_examples=1,
        stateful_step_count=RULES,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,  # the world's history says more
        deadline=None,
        database=None,
    )
    run_state_machine_as_test(hypothesis.seed(seed)(lambda: StoreMachine(lab, seed)), settings=settings)
