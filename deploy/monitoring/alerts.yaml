# Prometheus rules for daemons and proxies. Only StreamdDown depends on the job's name.
#
# An error's series begins at its first occurrence, which increase() cannot see.
# Where one occurrence matters, "unless ... offset" catches it.

groups:
  - name: streamd
    rules:
      - alert: StreamdDown
        expr: up{job=~".*streamd.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: StreamdStoreUnreachable
        expr: streamd_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store. Its log has the cause."

      - alert: StreamdStoreFull
        expr: |
          sum by (job) (
            increase(streamd_store_errors_total{reason="full"}[10m]) > 0
            or (streamd_store_errors_total{reason="full"} unless streamd_store_errors_total offset 10m)
          )
        labels: {severity: critical}
        annotations:
          summary: The store refuses writes. Free disk space, or raise Redis's maxmemory.

      - alert: StreamdDataUnreadable
        expr: |
          sum by (job, reason) (
            increase(streamd_store_errors_total{reason=~"corrupt|wrong_key"}[10m]) > 0
            or (streamd_store_errors_total{reason=~"corrupt|wrong_key"} unless streamd_store_errors_total offset 10m)
          )
        labels: {severity: critical}
        annotations:
          summary: Stored data is damaged, or its key is missing from --encryption-keys.

      - alert: StreamdAppendsFailing
        expr: |
          sum by (job) (rate(streamd_store_errors_total{op="append", reason=~"unavailable|outcome_unknown|internal"}[5m]))
            > 0.01 * sum by (job) (rate(streamd_appends_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of appends fail. With wait-replicas, check Redis's replicas.

      - alert: StreamdAppendsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(streamd_store_duration_seconds_bucket{op="append"}[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of appends take more than 500 ms. Check the disk, or Redis's load.

      - alert: StreamdEvictingEarly
        expr: sum by (job) (rate(streamd_evicted_events_total{reason="store_size"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Events are dropped before their age limit. Raise --store-bytes, or lower --event-ttl.

      - alert: StreamdResumesFailing
        expr: |
          sum by (job) (rate(streamd_resumes_total{outcome=~"purged|unavailable"}[10m]))
            > 0.05 * sum by (job) (rate(streamd_resumes_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of resumes find their events gone or the store down. 'streamd inspect' explains one.

      - alert: StreamdCallsFailing
        expr: |
          sum by (job) (rate(streamd_calls_total{outcome=~"unreachable|broken|unavailable|lost|shutdown|idle"}[5m]))
            > 0.02 * sum by (job) (rate(streamd_calls_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 2% of calls end without the server's answer. Check the MCP servers and the proxies' restarts.

      - alert: StreamdTasksFailing
        expr: |
          sum by (job) (rate(streamd_tasks_total{outcome=~"unreachable|broken|unavailable|lost|shutdown|idle"}[30m]))
            > 0.02 * sum by (job) (rate(streamd_tasks_total[30m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 2% of tasks end without the server's answer. Check the MCP servers and the proxies' restarts.

      - alert: StreamdRestoresFailing
        expr: |
          sum by (job) (rate(streamd_restores_total{outcome!="ok"}[5m]))
            > 0.5 * sum by (job) (rate(streamd_restores_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most sessions that a server has lost cannot be restored. Check that a server is up and accepts the handshake.
