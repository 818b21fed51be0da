"""Crashing a process at a failpoint, or pausing it there while another one works."""

import os
import random
import shutil
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

from pytest import MonkeyPatch

from cluster.failpoints import ACTIONS
from tests.failpoints import NAMES

# The others may need a thread that the paused one holds, since all run in one process. They then run side by side.
LONGEST_PAUSE_SECONDS = 2
IN_EVERY_STEP = (
    "load.",
    "log.",
    "keys.",
    "write.",
    "commit.",
    "compact.",
    "purge.before",
)  # they hide later ones


class Crash(Exception):
    """Unwinds a crashed process, so that it gives back its threads. What it does on the way is undone."""


def is_no_crash(record):
    """A filter for the log."""
    return not (record.exc_info and isinstance(record.exc_info[1], Crash))


def at(name, skipping=0):
    """A trigger for one failpoint, to repeat a finding."""
    passes = iter(range(skipping))
    return lambda reached: reached == name and next(passes, None) is None


class Dice(random.Random):
    """Makes triggers that favour the failpoints which have seldom been passed."""

    def __init__(self, seed):
        super().__init__(seed)
        self._passes = Counter()

    def trigger(self, group, share=1.0):
        """Only about that share of the failpoints can fire, so that a long step gets past its first ones.

        The passes of each group are counted apart. Luck does not depend on the order in which threads arrive.
        """
        salt = self.random()

        def luck(*of):
            return random.Random(repr((salt, *of))).random()

        def fires(name):
            if luck(name) >= share * (1 / 2 if name.startswith(IN_EVERY_STEP) else 2):
                return False
            self._passes[group, name] += 1
            return luck(name, passes := self._passes[group, name]) < 4 / (6 + passes)

        return fires


class Faults:
    """For one step. A trigger is given each failpoint's name, and says whether to act there.

    A crash freezes the store's folder as hard links, which become the store once the process has unwound.
    So no cleanup handler of the dead process counts, and the other processes keep their caches.
    """

    def __init__(self, folder, crash=None, pause=None, meanwhile=None):
        self._folder, self._frozen = Path(folder), Path(f"{folder}-frozen")
        self._crash, self._pause, self._meanwhile = crash, pause, meanwhile
        self.crashed_at = self.paused_at = None
        self._passes = Counter()
        self._lock = threading.Lock()
        self._others = None

    def __enter__(self):
        if self._crash or self._pause:
            ACTIONS.update({name: lambda *_, name=name: self._reached(name) for name in NAMES})
        return self

    def __exit__(self, *_):
        ACTIONS.clear()
        if self.crashed_at:
            shutil.rmtree(self._folder)
            self._frozen.rename(self._folder)
        if self._others:
            self._others.result()

    def _reached(self, name):
        if self._others and not self._others.done():
            return
        with self._lock:
            if self.crashed_at:
                raise Crash  # so it commits nothing more, which Lance's caches would remember
            place = name, self._passes[name]
            self._passes[name] += 1
            if self._pause and not self.paused_at:
                if self._pause(name):
                    self.paused_at = place
                    self._let_others_work()
            elif self._crash and self._crash(name):
                self.crashed_at = place
                link_folder(self._folder, self._frozen)
                raise Crash

    def _let_others_work(self):
        started = threading.Event()
        thread = ThreadPoolExecutor(1)
        self._others = thread.submit(lambda: started.wait() and self._meanwhile())
        thread.shutdown(wait=False)
        started.set()
        wait([self._others], LONGEST_PAUSE_SECONDS)


def link_folder(source, target):
    """A copy, since Lance never changes a file that it has written."""
    os.mkdir(target)  # noqa: PTH102
    for entry in list(os.scandir(source)):
        (link_folder if entry.is_dir() else os.link)(entry.path, f"{target}/{entry.name}")


@contextmanager
def tuned(**constants):
    """Sets tuning constants, in whichever of the product's modules have them."""
    modules = [module for name, module in sys.modules.items() if name.startswith(("cluster.", "jobs."))]
    with MonkeyPatch.context() as patch:
        for name, value in constants.items():
            holders = [module for module in modules if name in vars(module)]
            assert holders, f"the source has no constant {name}"
            for module in holders:
                patch.setattr(module, name, value)
        yield
