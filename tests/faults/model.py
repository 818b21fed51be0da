"""Clients at work, and the simple model that all they see and leave in a store must fit."""

import functools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from tests.faults.clients import Choices, Clients
from tests.faults.pairs import Pairs
from tests.faults.tenants import MARK, Tenants, try_key


class Moment(NamedTuple):
    """What had been acknowledged by then."""

    versions: dict
    written: set
    erased: set
    closed_keys: dict


class Model(Clients):
    def __init__(self, apis, seed):
        super().__init__()
        self.apis, self._seed = apis, seed
        self.pairs, self.tenants = Pairs(self), Tenants(self)

    @contextmanager
    def running(self, writers, tenants, pause=0.0):
        """Each client waits `pause` seconds between its steps. It ends once every change has been acknowledged."""
        steps = [functools.partial(self.pairs.write, number) for number in range(writers)]
        steps += [functools.partial(self.tenants.change, number) for number in range(tenants)]

        def repeat(number, step, pause):
            choices = Choices(f"{self._seed} client {number}", self.apis)
            while not self.ending.wait(pause):
                step(choices)

        paced = [(step, pause) for step in steps]
        paced += [(step, max(pause / 2, 0.02)) for step in (self.pairs.read, self.tenants.read)]
        with ThreadPoolExecutor(len(paced)) as threads:
            clients = [threads.submit(repeat, number, *own) for number, own in enumerate(paced)]
            try:
                yield self
            finally:
                self.ending.set()
            for client in clients:
                client.result()

    def now(self):
        tenants = self.tenants
        kept = (self.pairs.acknowledged, tenants.written, tenants.erased, tenants.closed)
        return Moment(*(own.copy() for own in kept))

    def check_scopes(self, choices, scopes=None):
        """By default every tenant's."""
        for scope in scopes or list(self.tenants.states):
            self.tenants.check(scope, choices, insists=True)

    def check_store(self, store, written_by, erased_by):
        """It holds what was written by one moment, and no row of what was erased by the other, if there is one."""
        rows = [row for log in store.log_tables() for row in log.reading(log.latest(), _artifacts)]
        self.pairs.check_rows(rows, written_by.versions)
        marks = {mark for row in rows for mark in MARK.findall(row["body"])}
        if lost := written_by.written - self.tenants.doomed.copy() - marks:
            self.report(f"lost: the store lacks {sorted(lost)}")
        if erased_by and (returned := erased_by.erased & marks):
            self.report(f"erased and returned: the store holds {sorted(returned)}")

    def check_keys(self, api, closed_by):
        for key, reason in closed_by.closed_keys.items():
            response = try_key(api, key, key.scope)
            if response.status_code not in (401, 403):
                self.report(f"a key returned: {key.id}, {reason} in {key.scope}, got {response}")


def _artifacts(snapshot):
    return snapshot.to_table(filter="entry = 'artifact'").to_pylist()
