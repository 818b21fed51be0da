"""What the model's clients share: how they ask, and what they make of a failure."""

import itertools
import random
import time
from collections import Counter, defaultdict
from threading import Event

import httpx

# A request that failed may still be carried out, and so may a slow one that its client gave up and sent again.
# Repeating a change does no harm until the next change, so its subject is left alone for a while.
SLOW_SECONDS, REST_SECONDS = 5, 60
ENDING_SECONDS = 300


class Choices(random.Random):
    """One client's, which include where each request goes."""

    def __init__(self, seed, apis):
        super().__init__(seed)
        self._apis = apis

    def api(self):
        return self.choice(self._apis)


class Clients:
    def __init__(self):
        self.counts = Counter()
        self.violations = []
        self.ending = Event()
        self._rests_until = defaultdict(float)

    def report(self, violation):
        self.violations.append(violation)
        print(time.strftime("%X"), "VIOLATION", violation, flush=True)

    def rested(self, subjects, count):
        """The first few that can be changed."""
        now = time.monotonic()
        return list(itertools.islice((own for own in subjects if self._rests_until[own] < now), count))

    def ask(self, choices, request, statuses=(200,)):
        """The response of any API to `request(api)`, or None for a failure that showed as one."""
        try:
            response = request(choices.api())
            has_envelope = response.text.startswith('{"error"')
            if (response.is_success or has_envelope) and response.status_code in statuses:
                return response
            self.counts[response.status_code] += 1
            self.counts["refusals"] += '"store_unavailable"' in response.text
            if not has_envelope or (response.status_code < 500 and response.status_code not in (408, 429)):
                self.report(f"a failure showed as {response.status_code}: {response.text}")
        except httpx.TransportError:
            self.counts["unanswered"] += 1
        time.sleep(0.3)
        return None

    def insist(self, choices, request, statuses=(200,), subject=None):
        """Repeats the request until it is answered."""
        began = deadline = time.monotonic()
        failures = 0
        while (response := self.ask(choices, request, statuses)) is None:
            failures += 1
            if not self.ending.is_set():
                deadline = time.monotonic()
            assert time.monotonic() < deadline + ENDING_SECONDS, "no request gets through"
        if subject and (failures or time.monotonic() > began + SLOW_SECONDS):
            self._rests_until[subject] = time.monotonic() + REST_SECONDS
        return response
