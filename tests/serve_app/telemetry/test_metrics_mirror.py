"""What `/metrics` shows while one keeper follows another."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from schemas.errors import ScopefuseError
from serve_app.telemetry import metrics_mirror
from serve_app.telemetry.metrics import MetricsAggregator, Report, RequestCounts, gauge, replica_gauges
from serve_app.telemetry.metrics_mirror import MetricsMirror


class Keepers:
    def __init__(self):
        self.current = MetricsAggregator()

    async def exchange(self, *arguments):
        if self.current == "dead":
            raise ScopefuseError("server_overloaded", "not available")
        if self.current == "silent":
            await asyncio.Event().wait()
        return await self.current.exchange(*arguments)


class Replica:
    def __init__(self, name, keepers, is_alone):
        self._name, self._counts = name, RequestCounts()
        self._mirror = MetricsMirror(keepers.exchange, is_alone)

    def scrape(self, new_requests=0):
        """The count of requests, and whether the keeper is up."""
        for _ in range(new_requests):
            self._counts.add("search", 200, 0.1)
        asyncio.run(
            self._mirror.report(Report(self._name, self._counts.totals(), replica_gauges("fusion", 0)))
        )
        families = text_string_to_metric_families(asyncio.run(self._mirror.exposition()).decode())
        found = {sample.name: sample.value for family in families for sample in family.samples}
        return found.get("scopefuse_requests_total"), found["scopefuse_keeper_up"]


@pytest.mark.parametrize("failure", ["dead", "silent"])
def test_a_sole_replica_counts_on_without_the_keeper_and_hands_over_what_others_counted(failure, monkeypatch):
    monkeypatch.setattr(metrics_mirror, "ANSWER_SECONDS", 0.01)
    keepers = Keepers()
    assert Replica("gone", keepers, True).scrape(100) == (100, 1)
    assert (replica := Replica("a", keepers, True)).scrape(5) == (105, 1)
    for total in (107, 110):
        keepers.current = failure
        assert replica.scrape(2) == (total, 0)
        keepers.current = MetricsAggregator()
        assert [replica.scrape(1), replica.scrape()] == [(total + 1, 1)] * 2
    assert Replica("successor", keepers, True).scrape(1) == (112, 1)


def test_a_replica_that_has_heard_from_no_keeper_shows_no_count():
    keepers = Keepers()
    Replica("gone", keepers, True).scrape(100)
    paused, keepers.current = keepers.current, "dead"
    assert (replica := Replica("a", keepers, True)).scrape(1) == (None, 0)
    keepers.current = paused
    assert replica.scrape() == (101, 1)


def test_several_replicas_show_no_count_until_all_have_reported_to_the_new_keeper(monkeypatch):
    keepers = Keepers()
    gone, a, b = (Replica(name, keepers, False) for name in ("gone", "a", "b"))
    with monkeypatch.context() as later:
        later.setattr(metrics_mirror, "SETTLE_SECONDS", 0)
        assert [gone.scrape(100), a.scrape(10), b.scrape(20)] == [(100, 1), (110, 1), (130, 1)]
        keepers.current = "dead"
        assert a.scrape(1) == (None, 0)
    keepers.current = MetricsAggregator()
    assert [a.scrape(), b.scrape(2)] == [(None, 1)] * 2
    monkeypatch.setattr(metrics_mirror, "SETTLE_SECONDS", 0)
    assert [a.scrape(), b.scrape()] == [(133, 1)] * 2


def test_the_task_can_pass_between_two_living_keepers_and_no_request_is_lost_or_counted_twice(monkeypatch):
    monkeypatch.setattr(metrics_mirror, "SETTLE_SECONDS", 0)
    keepers, second = Keepers(), MetricsAggregator()
    first, (a, b, gone) = keepers.current, (Replica(name, keepers, False) for name in ("a", "b", "gone"))
    assert [a.scrape(10), b.scrape(20)] == [(10, 1), (30, 1)]
    keepers.current = second
    a.scrape(1), b.scrape(2), gone.scrape(100)
    assert a.scrape() == b.scrape() == (133, 1)
    keepers.current = first
    a.scrape(1), b.scrape(1)
    assert a.scrape() == b.scrape() == (135, 1)


def test_the_keepers_tables_add_up_and_their_backlogs_do_not():
    sums = MetricsAggregator()
    for keeper, value in (("a", 3), ("b", 4)):
        asyncio.run(
            sums.report(
                Report(keeper, {}, {gauge("fragments"): value, gauge("erasure_backlog_seconds"): value})
            )
        )
    lines = asyncio.run(sums.exposition()).decode().splitlines()
    assert {"scopefuse_fragments 7.0", "scopefuse_erasure_backlog_seconds 4.0"} <= set(lines)
