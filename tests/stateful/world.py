"""A store with two nodes on it, and the states of the model that agree with all their answers so far."""

import functools
import itertools
import logging
import math
import shutil
import ssl
import tempfile
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

from cluster.store import Store
from jobs.archive.export import export
from jobs.archive.restore import restore
from schemas.errors import ScopefuseError
from tests.mock_models import mock_models
from tests.stateful.bulk import Compact, JobStep
from tests.stateful.clock import Clock
from tests.stateful.faults import Faults, is_no_crash, link_folder, tuned
from tests.stateful.memories import Browse, Find
from tests.stateful.model import MEMORY, TOPIC, Scope
from tests.stateful.processes import Node, Unavailable
from tests.stateful.reads import MARKER, ListArtifacts, ListMemories, ReadBytes, Search
from tests.stateful.steps import SCOPES

TUNING = {
    "TURN_SECONDS": 0,  # a paused writer holds up nobody, so only the fence keeps commits apart
    "LOG_DELAY_SECONDS": 0,
    "MAX_BACKOFF_SECONDS": 0,
    "SECONDS_BETWEEN_SWEEPS": 0,
    "SECONDS_BETWEEN_REBUILDS": 0,
    "URGENT_SECONDS": math.inf,  # or an hour's wait has a purge give up vector tables, and searches do without
    "SWITCH_SECONDS": 0.005,  # Python's default; switching sooner only costs time here
}
UNKNOWN = object()
"""The answer of a step that crashed or failed."""


@dataclass
class Lab:
    """What one world after another uses."""

    folder: Path
    nodes: list[Node]
    clock: Clock
    crashes: Counter = field(default_factory=Counter)
    pauses: Counter = field(default_factory=Counter)
    steps: int = 0


@contextmanager
def open_lab():
    with ExitStack() as stack:
        in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="scopefuse-", dir=in_memory)))
        mock = stack.enter_context(mock_models())
        stack.enter_context(tuned(**TUNING, **(clock := Clock()).functions()))
        # Each job's client of the model would take longer to read the certificates than the job to run.
        stack.enter_context(patch("ssl.create_default_context", functools.cache(ssl.create_default_context)))
        (log := logging.getLogger("scopefuse")).addFilter(is_no_crash)
        stack.callback(log.removeFilter, is_no_crash)
        Store(str(folder / "empty"), create_with_shards=2)
        yield Lab(folder, [stack.enter_context(closing(Node(mock))) for _ in range(2)], clock)


class World:
    def __init__(self, lab, huge_scope_rows=1000, cache_sizes=(2**30, 2**30)):
        self.lab, self.nodes = lab, lab.nodes
        lab.clock.reset()
        self.folder = Path(tempfile.mkdtemp(dir=lab.folder))
        self.possible = {scope_id: [Scope(scope_id)] for scope_id in SCOPES}
        """There are several until an answer shows whether a crashed step landed, or in which order two did."""
        self.settings, self.history = f"World({huge_scope_rows=}, {cache_sizes=})", []
        self.has_failed = False
        self._markers = itertools.product("bcdfghjklmnpqrtv", repeat=4)
        link_folder(lab.folder / "empty", data := self.folder / "store")
        for node, cache_size in zip(self.nodes, cache_sizes, strict=True):
            node.start(data=str(data), huge_scope_rows=huge_scope_rows, cache_size=cache_size)

    def close(self):
        shutil.rmtree(self.folder)

    def scope(self, scope_id):
        return self.possible[scope_id][0]

    def revision_numbers(self, scope_id, key):
        """Oldest first. For a missing artifact, one that any new one would have to lie above."""
        scope = self.scope(scope_id)
        if key not in scope.artifacts:
            return [2**40]
        return [scope.number(revision) for revision in scope.artifacts[key].revisions]

    def new_marker(self):
        return f"zq{''.join(next(self._markers))}k"

    def run(self, step, on=0, crash=None, pause=None, meanwhile=()):
        """Runs the step on that node, and checks its answer. Returns the `Faults` that it met.

        If `pause` fires, the other node takes the steps `meanwhile`, and only then can `crash` fire.
        """
        self.history.append(f"run({step}, on={on}")
        self.lab.steps += 1
        try:
            return self._run(step, self.nodes[on], self.nodes[1 - on], crash, pause, meanwhile)
        except Exception as error:
            self.has_failed = True
            error.add_note(f"The store's history:\n{self.settings}\n" + ")\n".join([*self.history, ""]))
            raise

    def _run(self, step, node, other, crash, pause, meanwhile):
        step.prepare(self, node)
        for later in meanwhile:
            later.prepare(self, other)
        others, answer = [], UNKNOWN
        faults = Faults(
            node.settings["data"], crash, pause, lambda: others.extend((s, s.run(other)) for s in meanwhile)
        )
        try:
            with faults:
                try:
                    answer = step.run(node)
                except Exception as error:
                    was_overtaken = any(later.removes_versions for later, _ in others)
                    if not (faults.crashed_at or (was_overtaken and _asks_for_a_retry(error))):
                        raise
        finally:
            if faults.paused_at:
                self.lab.pauses[faults.paused_at[0]] += 1
                self.history[-1] += f", pause=at{faults.paused_at}, meanwhile={meanwhile}"
            if faults.crashed_at:
                self.lab.crashes[faults.crashed_at[0]] += 1
                self.history[-1] += f", crash=at{faults.crashed_at}"
        if faults.crashed_at:
            step.restart(node)
            answer = UNKNOWN
        faults.was_cut_short = answer is UNKNOWN
        for scope_id in SCOPES:
            self._narrow(scope_id, step, answer, others)
            self._learn_offset(scope_id, node)
        return faults

    def _narrow(self, scope_id, step, answer, others):
        """Keeps the states that some order of the steps leads to, with the answers that they gave."""
        states, differences = [], []
        for before, order in itertools.product(self.possible[scope_id], _orders(step, answer, others)):
            state = before.copy()
            for taken, given, lands in order:
                if taken.concerns(scope_id):
                    taken.attempt(state)
                    expected = taken.apply(state) if lands else None
                    state.expire()
                    if given is not UNKNOWN and not taken.agrees(given, expected):
                        differences.append(f"{taken}\n  answered {given}\n  expected {expected}")
                        break
            else:
                states += [state] * (state not in states)
        assert states, f"{scope_id} differs from the model:\n" + "\n".join(dict.fromkeys(differences))
        self.possible[scope_id] = states

    def _learn_offset(self, scope_id, node):
        """A scope that is made again may number its revisions from anywhere above the erased scope's."""
        for state in self.possible[scope_id]:
            if state.offset is None and state.artifacts:
                key, artifact = min(state.artifacts.items())
                listed = ListArtifacts(scope_id, key.family).run(node)
                number = dict(listed).get(key.artifact_id, 0) if isinstance(listed, list) else 0
                state.offset = max(state.least_offset, number - artifact.head.ordinal)

    def check_everything(self):
        """On both nodes, and then in the bytes that a compaction leaves."""
        for scope_id, on in itertools.product(SCOPES, (0, 1)):
            self.run(ListMemories(scope_id), on)
            self.run(Browse(scope_id), on)
            self.run(Find(scope_id, "note fact"), on)
            for family in (MEMORY, TOPIC):
                self.run(Search(scope_id, family, "note fact"), on)  # each text has one of the two
        self.run(Compact())
        self.run(ReadBytes())

    def move_to_a_new_store(self, crash=None, pause=None, meanwhile=()):
        """By export and restore. The steps `meanwhile` run during the export, and must change no answer."""
        file, data = self.folder / "export.jsonl", Path(tempfile.mkdtemp(dir=self.folder)) / "store"
        self._run_to_the_end(Export(None, file), pause=pause, meanwhile=meanwhile)
        link_folder(self.lab.folder / "empty", data)
        for node in self.nodes:
            node.start(**node.settings | {"data": str(data)})
        self._run_to_the_end(RestoreExport(None, file), crash=crash)
        file.unlink()

    def _run_to_the_end(self, step, **faults):
        if self.run(step, **faults).was_cut_short:
            self.run(step)


@dataclass
class Export(JobStep):
    file: Path = field(repr=False)

    def run(self, node):
        node.run_job(export, [], self.file)
        return {word.decode() for word in MARKER.findall(self.file.read_bytes())}

    # It holds what a purge would leave.
    ids_too, apply, agrees = True, ReadBytes.apply, ReadBytes.agrees


@dataclass
class RestoreExport(JobStep):
    file: Path = field(repr=False)

    def run(self, node):
        node.run_job(restore, self.file)


def _asks_for_a_retry(error):
    if isinstance(error, Unavailable):
        return error.args[0]["code"] != "internal_error"
    return isinstance(error, ScopefuseError) and error.status == 503


def _orders(step, answer, others):
    """Each way for the step to fall among the others, as triples of a step, its answer and whether it lands."""
    moments = range(len(others) + 1)
    counts = range(1, len(moments) + 1) if step.is_job else [1]
    choices = [chosen for count in counts for chosen in itertools.combinations(moments, count)]
    for lands, chosen in itertools.product([True, False] if answer is UNKNOWN else [True], choices):
        order = [(other, given, True) for other, given in others]
        for moment in reversed(chosen):
            order.insert(moment, (step, answer, lands))
        yield order
