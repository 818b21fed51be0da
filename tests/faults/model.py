"""Writers and readers, and the simple model that all they see must fit.

A writer owns some pairs of records, and writes version after version of a pair in one batch, repeating it until
it is acknowledged. So a pair's version is also its revision, and its halves are never apart.
"""

import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx

from tests.support import memory

SCOPES, WRITERS, READERS, PAIRS_EACH = 4, 8, 2, 6


class Model:
    def __init__(self, apis, seed):
        self._apis, self._seed = apis, seed
        self.acknowledged = Counter()
        """The newest version of each pair, by scope and name."""
        self.counts = Counter()
        self.violations = []
        self._ending = Event()

    @contextmanager
    def running(self):
        """It ends once each writer's last batch has been acknowledged."""
        with ThreadPoolExecutor(WRITERS + READERS) as threads:
            clients = [threads.submit(self._write, n) for n in range(WRITERS)]
            clients += [threads.submit(self._read, n) for n in range(READERS)]
            try:
                yield self
            finally:
                self._ended_at = time.monotonic()
                self._ending.set()
            for client in clients:
                client.result()

    def check_store(self, store):
        rows = [
            row
            for shard in store.shards()
            for row in shard.latest().to_table(filter="entry = 'artifact'").to_pylist()
        ]
        revisions, writes = defaultdict(list), defaultdict(set)
        for row in rows:
            revisions[row["scope_id"], row["artifact_id"]].append(row["revision"])
            writes[row["scope_id"], row["seq"]].add((row["artifact_id"][:-1], row["revision"]))
        for (scope, pair), version in self.acknowledged.items():
            for half in "ab":
                if sorted(revisions[scope, pair + half]) != list(range(1, version + 1)):
                    self.violations.append(f"lost or duplicated: {scope} {pair}{half}")
        self.violations += [
            f"two writes have one number: {key}" for key, own in writes.items() if len(own) > 1
        ]

    def _write(self, number):
        choices = random.Random(f"{self._seed} writer {number}")
        while not self._ending.is_set():
            key = scope, pair = (
                f"scope{choices.randrange(SCOPES)}",
                f"w{number}p{choices.randrange(PAIRS_EACH)}",
            )
            version = self.acknowledged[key] + 1
            # The pair's word has no parts that another pair shares.
            batch = [memory(pair + half, f"{_word(pair)} {scope} {version}") for half in "ab"]
            while (answer := self._answer(choices.choice(self._apis).try_batch, scope, *batch)) is None:
                assert not self._ending.is_set() or time.monotonic() < self._ended_at + 300, (
                    "no write gets through"
                )
            if [ref["revision"] for ref in answer["artifacts"]] != [version] * 2:
                self.violations.append(f"version {version} of {key} was answered with {answer}")
            self.acknowledged[key] = version
            self.counts["writes"] += 1

    def _read(self, number):
        choices = random.Random(f"{self._seed} reader {number}")
        while not self._ending.wait(0.02):
            if not (known := list(self.acknowledged.copy().items())):
                continue
            (scope, pair), least = choices.choice(known)
            search = choices.choice(self._apis).try_search
            if answer := self._answer(
                search, scope, _word(pair), mode=choices.choice(["text", "hybrid"]), limit=2
            ):
                self._check_search(scope, pair, least, answer["results"])
                self.counts["searches"] += 1

    def _check_search(self, scope, pair, least, results):
        seen = sorted((found["artifact_id"], found["content"]["text"]) for found in results)
        version = results[0]["revision"] if results else 0
        if version < least or seen != [(pair + half, f"{_word(pair)} {scope} {version}") for half in "ab"]:
            self.violations.append(f"after version {least} of {scope} {pair}, a search gave {seen}")

    def _answer(self, request, *arguments, **options):
        """None for a failure that showed as one."""
        try:
            if (response := request(*arguments, **options)).status_code == 200:
                return response.json()
            self.counts[response.status_code] += 1
            if (
                response.status_code < 500
                and response.status_code != 429
                and response.text.startswith('{"error"')
            ):
                self.violations.append(f"a failure showed as {response.status_code}: {response.text}")
        except httpx.TransportError:
            self.counts["unreachable"] += 1
        time.sleep(0.5)
        return None


def _word(pair):
    return "q" + pair.translate(str.maketrans("0123456789", "bcdfghjklm")) + "x"
