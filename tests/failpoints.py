"""Turning the product's failpoints on."""

import re
from pathlib import Path

from cluster.failpoints import ACTIONS

SOURCE = [Path(__file__).parents[1] / folder for folder in ("cluster", "jobs", "serve_app")]
NAMES = frozenset(
    name
    for folder in SOURCE
    for file in folder.rglob("*.py")
    for name in re.findall(r'\bfailpoint\(\s*"([^"]+)"', file.read_text())
)


class Killed(BaseException):
    """Stands for the death of a process, so no `except Exception` stops it."""


class Failpoints:
    """An action gets the failpoint's details. A test fails if a failpoint that it turned on was never reached."""

    def __init__(self):
        self._unreached = set()

    def on(self, name, action):
        assert name in NAMES, f"the source has no failpoint {name!r}"

        def reached(*details):
            self._unreached.discard(name)
            action(*details)

        self._unreached.add(name)
        ACTIONS[name] = reached

    def off(self, name):
        ACTIONS.pop(name, None)

    def once(self, name, action, skipping=0):
        """Calls it without details, when the failpoint has been passed that many times."""
        passes = iter(range(skipping))

        def act(*_):
            if next(passes, None) is not None:
                self._unreached.add(name)
            else:
                self.off(name)
                action()

        self.on(name, act)

    def fail(self, name, error=Killed, skipping=0):
        def throw():
            raise error

        self.once(name, throw, skipping)

    def record(self, name):
        """A list that gets the details of each pass. It may stay empty."""
        passes = []
        self.on(name, lambda *details: passes.append(details))
        self._unreached.discard(name)
        return passes

    def close(self):
        ACTIONS.clear()
        assert not self._unreached, f"never reached: {sorted(self._unreached)}"
