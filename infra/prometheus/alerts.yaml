groups:
  - name: scopefuse
    rules:
      - alert: ScopefuseUnreachable
        expr: up{job="scopefuse"} == 0 or absent(up{job="scopefuse"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No metrics. The service is down, or the admin key is refused.

      - alert: ScopefuseKeeperMissing
        expr: scopefuse_keeper_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The keeper does not answer, so nothing is merged or purged.

      - alert: ScopefuseReplicasMissing
        # A deployment without replicas has no series, so it cannot be compared with 0.
        expr: >
          (absent(scopefuse_replicas{deployment="lexical"}) or absent(scopefuse_replicas{deployment="vector"}))
          and on () up{job="scopefuse"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.deployment }} replica is reporting.

      - alert: ScopefuseServerErrors
        # Probes and scrapes would hide the failures of a quiet service.
        expr: >
          sum(rate(scopefuse_requests_total{status=~"5..", operation!~"get_liveness|get_readiness|get_metrics"}[5m]))
          / sum(rate(scopefuse_requests_total{operation!~"get_liveness|get_readiness|get_metrics"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of requests fail or are refused for overload.

      - alert: ScopefuseSlowSearches
        expr: >
          histogram_quantile(0.99,
            sum by (le) (rate(scopefuse_request_seconds_bucket{operation="search_artifacts"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of searches take more than 0.5 s.

      - alert: ScopefuseDegradedSearches
        # A query's script is the caller's choice, and no fault.
        expr: sum by (reason) (rate(scopefuse_degraded_searches_total{reason!="query-script"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Searches keep being degraded by {{ $labels.reason }}.

      - alert: ScopefuseFailingTables
        expr: scopefuse_failing_tables > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Tables are damaged or cannot be reached. The keeper's log names them.

      - alert: ScopefuseStoreUnwritable
        expr: scopefuse_store_unwritable > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The store takes no writes, as on a full disk. /health/ready names the cause.

      - alert: ScopefuseErasureSlow
        expr: scopefuse_erasure_backlog_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: An erasure has used half of its 600 s.

      - alert: ScopefuseErasureOverdue
        expr: scopefuse_erasure_backlog_seconds > 600
        labels: {severity: critical}
        annotations:
          summary: Erased records are still in the store after 600 s.
