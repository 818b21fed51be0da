rule_files:
  - alerts.yaml

tests:
  - name: a failing scrape raises one alert
    interval: 1m
    input_series:
      - {series: 'up{job="scopefuse"}', values: 1x4 0x10}
    alert_rule_test:
      - {eval_time: 6m, alertname: ScopefuseUnreachable, exp_alerts: []}
      - eval_time: 8m
        alertname: ScopefuseUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, job: scopefuse}
            exp_annotations:
              summary: No metrics. The service is down, or the admin key is refused.
      - {eval_time: 8m, alertname: ScopefuseReplicasMissing, exp_alerts: []}

  - name: no target at all
    interval: 1m
    alert_rule_test:
      - eval_time: 3m
        alertname: ScopefuseUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, job: scopefuse}
            exp_annotations:
              summary: No metrics. The service is down, or the admin key is refused.

  - name: the vector replicas go
    interval: 1m
    input_series:
      - {series: 'up{job="scopefuse"}', values: 1x15}
      - {series: 'scopefuse_replicas{deployment="lexical"}', values: 1x15}
      - {series: 'scopefuse_replicas{deployment="vector"}', values: 1x4 stale}
    alert_rule_test:
      - {eval_time: 4m, alertname: ScopefuseReplicasMissing, exp_alerts: []}
      - eval_time: 8m
        alertname: ScopefuseReplicasMissing
        exp_alerts:
          - exp_labels: {severity: critical, deployment: vector}
            exp_annotations:
              summary: No vector replica is reporting.

  - name: server errors count, and neither probes nor callers' mistakes do
    interval: 1m
    input_series:
      - {series: 'scopefuse_requests_total{operation="search_artifacts", status="200"}', values: 0+100x30}
      - {series: 'scopefuse_requests_total{operation="search_artifacts", status="404"}', values: 0+50x30}
      - {series: 'scopefuse_requests_total{operation="put_batch", status="503"}', values: 0x14 5+5x15}
      - {series: 'scopefuse_requests_total{operation="get_readiness", status="200"}', values: 0+1000x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: ScopefuseServerErrors, exp_alerts: []}
      - eval_time: 25m
        alertname: ScopefuseServerErrors
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Over 1% of requests fail or are refused for overload.

  - name: slow searches count, and slow batches do not
    interval: 1m
    input_series:
      - {series: 'scopefuse_request_seconds_bucket{operation="search_artifacts", le="0.5"}', values: 0+100x15 1590+90x19}
      - {series: 'scopefuse_request_seconds_bucket{operation="search_artifacts", le="1.0"}', values: 0+100x35}
      - {series: 'scopefuse_request_seconds_bucket{operation="search_artifacts", le="+Inf"}', values: 0+100x35}
      - {series: 'scopefuse_request_seconds_bucket{operation="put_batch", le="0.5"}', values: 0x35}
      - {series: 'scopefuse_request_seconds_bucket{operation="put_batch", le="1.0"}', values: 0+100x35}
      - {series: 'scopefuse_request_seconds_bucket{operation="put_batch", le="+Inf"}', values: 0+100x35}
    alert_rule_test:
      - {eval_time: 15m, alertname: ScopefuseSlowSearches, exp_alerts: []}
      - eval_time: 30m
        alertname: ScopefuseSlowSearches
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over 1% of searches take more than 0.5 s.

  - name: lasting degradation, but for the query's script
    interval: 1m
    input_series:
      - {series: 'scopefuse_degraded_searches_total{reason="text-fallback"}', values: 0+5x20}
      - {series: 'scopefuse_degraded_searches_total{reason="query-script"}', values: 0+5x20}
      - {series: 'scopefuse_degraded_searches_total{reason="unembedded-records"}', values: 0 9x19}
    alert_rule_test:
      - {eval_time: 10m, alertname: ScopefuseDegradedSearches, exp_alerts: []}
      - eval_time: 20m
        alertname: ScopefuseDegradedSearches
        exp_alerts:
          - exp_labels: {severity: warning, reason: text-fallback}
            exp_annotations:
              summary: Searches keep being degraded by text-fallback.

  - name: a table that stays failing
    interval: 1m
    input_series:
      - {series: 'scopefuse_failing_tables', values: 0 1 0 1x5}
    alert_rule_test:
      - {eval_time: 3m, alertname: ScopefuseFailingTables, exp_alerts: []}
      - eval_time: 6m
        alertname: ScopefuseFailingTables
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Tables are damaged or cannot be reached. The keeper's log names them.

  - name: a disk that fills and is emptied
    interval: 1m
    input_series:
      - {series: 'scopefuse_store_unwritable', values: 0 1 1 1 0}
    alert_rule_test:
      - eval_time: 3m
        alertname: ScopefuseStoreUnwritable
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The store takes no writes, as on a full disk. /health/ready names the cause.
      - {eval_time: 4m, alertname: ScopefuseStoreUnwritable, exp_alerts: []}

  - name: an erasure that is stuck
    interval: 1m
    input_series:
      - {series: 'scopefuse_erasure_backlog_seconds', values: 0+60x12}
    alert_rule_test:
      - {eval_time: 5m, alertname: ScopefuseErasureSlow, exp_alerts: []}
      - eval_time: 6m
        alertname: ScopefuseErasureSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An erasure has used half of its 600 s.
      - {eval_time: 10m, alertname: ScopefuseErasureOverdue, exp_alerts: []}
      - eval_time: 11m
        alertname: ScopefuseErasureOverdue
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Erased records are still in the store after 600 s.
