import asyncio

from prometheus_client.parser import text_string_to_metric_families

from serve_app.telemetry import metrics
from tests.support import memory


def samples(text):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_count_requests_and_name_no_scope(hybrid_api):
    hybrid_api.batch("tenant", memory("a", "apples"), embed=False)
    for scope in ("tenant", "tenant", "absent"):
        hybrid_api.try_search(scope, "apples", mode="hybrid")
    found = samples(text := hybrid_api.http.get("/metrics").text)
    assert [found["scopefuse_requests_total", "search_artifacts", status] for status in ("200", "404")] == [
        2,
        1,
    ]
    assert found["scopefuse_request_seconds_bucket", "+Inf", "put_batch"] == 1
    assert (found["scopefuse_degraded_searches_total", "unembedded-records"], "tenant" in text) == (2, False)


def test_the_totals_of_a_replica_that_has_gone_stay_but_not_its_gauges(monkeypatch):
    sums, counts = metrics.MetricsAggregator(), metrics.RequestCounts()
    counts.add("search", 200, 0.1)

    def after_a_report_from(replica):
        asyncio.run(
            sums.report(metrics.Report(replica, counts.totals(), metrics.replica_gauges("fusion", 0)))
        )
        found = samples(asyncio.run(sums.exposition()).decode())
        return found["scopefuse_requests_total", "search", "200"], found.get(("scopefuse_replicas", "fusion"))

    assert list(map(after_a_report_from, "aab")) == [(1, 1), (1, 1), (2, 2)]
    for name in ("GONE_AFTER_SECONDS", "FORGOTTEN_AFTER_SECONDS"):
        monkeypatch.setattr(metrics, name, -1)
    assert after_a_report_from("c") == (3, None)
