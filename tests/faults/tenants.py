"""Tenants that write and erase records, erase their scopes and make them again, and create and revoke keys.

A tenant makes one change at a time and repeats it until it is acknowledged, so between two changes there is exactly
one right answer. All scopes use the same ids and words, and each text has a mark that is written only once.
"""

import itertools
import re
from collections import defaultdict
from typing import NamedTuple

from tests.faults.site import wait_until
from tests.support import artifact_path, memory, scope_path

SCOPES_EACH, IDS, KEYS_EACH = 3, "abcd", 2
MARK = re.compile(r"mark\d+z")
OPENS, REVOKED, NARROWED = "open", "revoked", "of an erased scope"


class Key(NamedTuple):
    id: str
    token: str
    scope: str


class State(NamedTuple):
    """Of one scope. A change replaces it whole."""

    records: dict | None = None
    """Revision and text, by id. None if there is no such scope."""
    keys: dict = {}  # noqa: RUF012
    """Whether each still opens it."""


class Tenants:
    def __init__(self, clients):
        self._clients = clients
        self._serial = itertools.count()
        self.states = {}
        """None while a change is under way."""
        self.written, self.doomed, self.erased = set(), set(), set()
        """Marks: acknowledged, asked to be erased, and acknowledged as erased."""
        self.closed = {}
        """The keys that must never open their scope again, with the reason."""
        self._marks = defaultdict(set)  # by scope and id, since the last erasure
        self._revisions = defaultdict(int)  # likewise, but erased ones too

    def change(self, number, choices):
        own = (f"tenant{number}s{n}" for n in itertools.count())
        scope = choices.choice(self._clients.rested(own, SCOPES_EACH))
        state = self.states.get(scope, State())
        changes = [self._put] * 6
        if state.records is not None:
            open_keys = list(state.keys.values()).count(OPENS)
            changes += [self._erase_scope] + [self._erase_artifact] * 3 * bool(state.records)
            changes += [self._create_key] * 4 * (open_keys < KEYS_EACH) + [self._revoke] * 2 * bool(open_keys)
        self._apply(scope, [choices.choice(changes)], choices)

    def before_export(self, choices):
        """Fills three new scopes, so that an export is sure to hold what `after_export` takes back."""
        scopes = [f"exported{next(self._serial)}" for _ in range(3)]
        for scope in scopes:
            self._apply(scope, [self._put, self._create_key], choices)
        return scopes

    def after_export(self, scopes, choices):
        kept, gone, made_again = scopes
        self._apply(kept, [self._erase_artifact, self._revoke], choices)
        self._apply(gone, [self._erase_scope], choices)
        self._apply(made_again, [self._erase_scope, self._put], choices)

    def _apply(self, scope, changes, choices):
        for change in changes:
            wait_until(lambda: self._clients.rested([scope], 1), f"{scope} had rested")
            state, self.states[scope] = self.states.get(scope, State()), None
            self.states[scope] = change(scope, state, choices)
            self.check(scope, choices)

    def read(self, choices):
        if scopes := list(self.states):
            self.check(choices.choice(scopes), choices)

    def check(self, scope, choices, insists=False):
        """The scope's records and one of its keys, unless a change comes between."""
        if (state := self.states[scope]) is None:
            return

        def ask(request, statuses):
            response = (self._clients.insist if insists else self._clients.ask)(choices, request, statuses)
            return response if self.states[scope] is state else None

        options = {"mode": choices.choice(["text", "hybrid"]), "limit": 100}
        response = ask(lambda api: api.try_search(scope, "ledger", **options), (200, 404))
        if response is not None:
            self._compare(scope, state.records, response.json().get("results"))
            self._clients.counts["searches"] += 1
        if not state.keys:
            return
        key, standing = choices.choice(list(state.keys.items()))
        asked = choices.choice([scope, scope, scope, "scope0"])
        response = ask(lambda api: try_key(api, key, asked), (200, 401, 403, 404))
        if response is None:
            return
        self._clients.counts["key checks"] += 1
        expected = 401 if standing == REVOKED else 200 if (standing, asked) == (OPENS, scope) else 403
        if response.status_code != expected:
            kind = "lost" if expected == 200 else "another tenant's" if asked != scope else "a key returned"
            self._clients.report(f"{kind}: {key.id}, {standing} in {scope}, got {response} from {asked}")

    def _compare(self, scope, expected, results):
        found = [(own["artifact_id"], (own["revision"], own["content"]["text"])) for own in results or ()]
        seen = None if results is None else dict(found)
        if seen == expected and len(found) == len(expected or ()):
            return
        texts = [text for _, (_, text) in found]
        if any(scope not in text.split() for text in texts):
            kind = "another tenant's"
        elif expected is None or not self.erased.isdisjoint(MARK.findall(" ".join(texts))):
            kind = "erased and returned"
        else:
            kind = "lost" if expected.keys() - (seen or {}).keys() else "stale"
        self._clients.report(f"{kind}: {scope} holds {expected}, and a search gave {seen}")

    def _put(self, scope, state, choices):
        artifact_id, mark = choices.choice(IDS), f"mark{next(self._serial)}z"
        item = memory(artifact_id, text := f"ledger {scope} {mark}")
        response = self._clients.insist(choices, lambda api: api.try_batch(scope, item), subject=scope)
        revision, last = response.json()["artifacts"][0]["revision"], self._revisions[scope, artifact_id]
        if revision != last + 1 if artifact_id in (state.records or {}) else revision <= last:
            self._clients.report(f"misnumbered: {scope} {artifact_id} got revision {revision} after {last}")
        self._revisions[scope, artifact_id] = revision
        self._marks[scope, artifact_id].add(mark)
        self.written.add(mark)
        self._clients.counts["writes"] += 1
        return state._replace(records=(state.records or {}) | {artifact_id: (revision, text)})

    def _erase_artifact(self, scope, state, choices):
        erased = choices.choice(list(state.records))
        self._erase(scope, [erased], artifact_path(scope, erased), choices)
        self._clients.counts["erased artifacts"] += 1
        return state._replace(records={id_: own for id_, own in state.records.items() if id_ != erased})

    def _erase_scope(self, scope, state, choices):
        self._erase(scope, IDS, scope_path(scope), choices)
        self._clients.counts["erased scopes"] += 1
        narrowed = {key: NARROWED for key, standing in state.keys.items() if standing == OPENS}
        self.closed |= narrowed
        return State(None, state.keys | narrowed)

    def _erase(self, scope, ids, path, choices):
        marks = set().union(*(self._marks.pop((scope, artifact_id), ()) for artifact_id in ids))
        self.doomed |= marks
        # A 404 may be the answer to a repeat, ours or the proxy's. The check that follows tells.
        self._clients.insist(choices, lambda api: api.http.delete(path), (204, 404), scope)
        self.erased |= marks

    def _create_key(self, scope, state, choices):
        response = self._clients.insist(choices, lambda api: api.post("keys", scopes=[scope]), (201,), scope)
        key = Key(response.json()["id"], response.json()["token"], scope)
        return state._replace(keys=state.keys | {key: OPENS})

    def _revoke(self, scope, state, choices):
        key = choices.choice([key for key, standing in state.keys.items() if standing == OPENS])
        self._clients.insist(choices, lambda api: api.http.delete(f"/v1/keys/{key.id}"), (204,), scope)
        self.closed[key] = REVOKED
        self._clients.counts["revoked keys"] += 1
        return state._replace(keys=state.keys | {key: REVOKED})


def try_key(api, key, scope):
    return api.http.get(scope_path(scope), headers={"Authorization": f"Bearer {key.token}"})
