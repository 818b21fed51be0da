"""Writers that share scopes, and readers of what they wrote.

A writer owns some pairs of records, and writes version after version of a pair in one batch, repeating it until
it is acknowledged. So a pair's version is also its revision, and its halves are never apart.
"""

import itertools
from collections import Counter, defaultdict

from tests.support import memory

SCOPES, PAIRS_EACH = 4, 24


class Pairs:
    def __init__(self, clients):
        self._clients = clients
        self.acknowledged = Counter()
        """The newest version of each pair, by scope and name."""

    def write(self, number, choices):
        own = ((f"scope{n % SCOPES}", f"w{number}p{n // SCOPES}") for n in itertools.count())
        key = scope, pair = choices.choice(self._clients.rested(own, PAIRS_EACH))
        version = self.acknowledged[key] + 1
        batch = [memory(pair + half, _text(scope, pair, version)) for half in "ab"]
        response = self._clients.insist(choices, lambda api: api.try_batch(scope, *batch), subject=key)
        if [ref["revision"] for ref in response.json()["artifacts"]] != [version] * 2:
            self._clients.report(f"lost or duplicated: version {version} of {key} got {response.text}")
        self.acknowledged[key] = version
        self._clients.counts["writes"] += 1

    def read(self, choices):
        if not (known := list(self.acknowledged.copy().items())):
            return
        (scope, pair), least = choices.choice(known)
        # The model may put two other records first, since to it all these words are alike.
        options = {"mode": choices.choice(["text", "hybrid"]), "limit": 4}
        if response := self._clients.ask(choices, lambda api: api.try_search(scope, _word(pair), **options)):
            results = [found for found in response.json()["results"] if found["artifact_id"][:-1] == pair]
            seen = sorted((found["artifact_id"], found["content"]["text"]) for found in results)
            version = results[0]["revision"] if results else 0
            if version < least or seen != [(pair + half, _text(scope, pair, version)) for half in "ab"]:
                self._clients.report(f"stale or halved: after version {least} of {scope} {pair} came {seen}")
            self._clients.counts["searches"] += 1

    def check_rows(self, rows, acknowledged):
        """The rows are a store's, which may hold later versions too."""
        revisions, writes = defaultdict(list), defaultdict(set)
        for row in rows:
            if row["scope_id"].startswith("scope"):
                revisions[row["scope_id"], row["artifact_id"]].append(row["revision"])
                writes[row["scope_id"], row["seq"]].add((row["artifact_id"][:-1], row["revision"]))
        for (scope, pair), version in acknowledged.items():
            first, second = (sorted(revisions[scope, pair + half]) for half in "ab")
            if not first == second == list(range(1, max(version, len(first)) + 1)):
                self._clients.report(f"lost or duplicated: {scope} {pair} {version} has {first}, {second}")
        for key, own in writes.items():
            if len(own) > 1:
                self._clients.report(f"two writes have one number: {key}")


def _text(scope, pair, version):
    return f"{_word(pair)} {scope} {version}"


def _word(pair):
    """It has no parts that another pair's shares."""
    letters = pair.translate(str.maketrans("0123456789", "bcdfghjklm"))
    return f"q{letters}{letters}x"  # twice, so that no pair's word is a typo for another's
