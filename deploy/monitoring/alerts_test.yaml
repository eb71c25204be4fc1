# promtool test rules alerts_test.yaml

rule_files: [alerts.yaml]

tests:
  - name: a scrape fails for two minutes
    interval: 1m
    input_series:
      - series: 'up{job="streamd", instance="a"}'
        values: 1 0 1 0x5
      - series: 'up{job="other", instance="b"}'
        values: 0x9
    alert_rule_test:
      - {alertname: StreamdDown, eval_time: 1m}
      - alertname: StreamdDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: streamd, severity: critical, instance: a}
            exp_annotations:
              summary: "a does not answer scrapes."

  - name: the store is down for longer than a failover
    interval: 1m
    input_series:
      - series: 'streamd_store_up{job="streamd", instance="a"}'
        values: 1 0 1 0x5
    alert_rule_test:
      - {alertname: StreamdStoreUnreachable, eval_time: 1m}
      - alertname: StreamdStoreUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: streamd, severity: critical, instance: a}
            exp_annotations:
              summary: "a cannot use its store. Its log has the cause."

  - name: one refusal fires, clears, and fires again
    interval: 1m
    input_series:
      - series: 'streamd_store_errors_total{job="streamd", op="append", reason="full"}'
        values: _x5 1x20 2x5
    alert_rule_test:
      - {alertname: StreamdStoreFull, eval_time: 4m}
      - alertname: StreamdStoreFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: streamd, severity: critical}
            exp_annotations:
              summary: The store refuses writes. Free disk space, or raise Redis's maxmemory.
      - {alertname: StreamdStoreFull, eval_time: 20m}
      - alertname: StreamdStoreFull
        eval_time: 28m
        exp_alerts:
          - exp_labels: {job: streamd, severity: critical}
            exp_annotations:
              summary: The store refuses writes. Free disk space, or raise Redis's maxmemory.

  - name: one unreadable event, among ordinary refusals
    interval: 1m
    input_series:
      - series: 'streamd_store_errors_total{job="streamd", op="after", reason="wrong_key"}'
        values: _x5 1x20
      - series: 'streamd_store_errors_total{job="streamd", op="after", reason="not_found"}'
        values: 0+5x25
    alert_rule_test:
      - {alertname: StreamdDataUnreadable, eval_time: 4m}
      - alertname: StreamdDataUnreadable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: streamd, severity: critical, reason: wrong_key}
            exp_annotations:
              summary: Stored data is damaged, or its key is missing from --encryption-keys.
      - {alertname: StreamdDataUnreadable, eval_time: 20m}

  - name: conflicts are no failures, and no append succeeding is
    interval: 1m
    input_series:
      - series: 'streamd_appends_total{job="streamd"}'
        values: 0+1000x20 20000x20
      - series: 'streamd_store_errors_total{job="streamd", op="append", reason="conflict"}'
        values: 0+500x40
      - series: 'streamd_store_errors_total{job="streamd", op="append", reason="outcome_unknown"}'
        values: 0+1x40
    alert_rule_test:
      - {alertname: StreamdAppendsFailing, eval_time: 20m}
      - alertname: StreamdAppendsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: streamd, severity: critical}
            exp_annotations:
              summary: Over 1% of appends fail. With wait-replicas, check Redis's replicas.

  - name: appends turn slow
    interval: 1m
    input_series:
      - series: 'streamd_store_duration_seconds_bucket{job="streamd", op="append", le="0.256"}'
        values: 0+100x20 2090+90x20
      - series: 'streamd_store_duration_seconds_bucket{job="streamd", op="append", le="1.024"}'
        values: 0+100x41
      - series: 'streamd_store_duration_seconds_bucket{job="streamd", op="append", le="+Inf"}'
        values: 0+100x41
    alert_rule_test:
      - {alertname: StreamdAppendsSlow, eval_time: 20m}
      - alertname: StreamdAppendsSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: streamd, severity: warning}
            exp_annotations:
              summary: Over 1% of appends take more than 500 ms. Check the disk, or Redis's load.

  - name: expiry by age is normal
    interval: 1m
    input_series:
      - series: 'streamd_evicted_events_total{job="streamd", reason="age"}'
        values: 0+100x45
      - series: 'streamd_evicted_events_total{job="streamd", reason="store_size"}'
        values: 0x20 1+1x24
    alert_rule_test:
      - {alertname: StreamdEvictingEarly, eval_time: 20m}
      - alertname: StreamdEvictingEarly
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: streamd, severity: warning}
            exp_annotations:
              summary: Events are dropped before their age limit. Raise --store-bytes, or lower --event-ttl.

  - name: resumes find their events purged
    interval: 1m
    input_series:
      - series: 'streamd_resumes_total{job="streamd", outcome="ok"}'
        values: 0+100x60
      - series: 'streamd_resumes_total{job="streamd", outcome="invalid"}'
        values: 0+50x60
      - series: 'streamd_resumes_total{job="streamd", outcome="purged"}'
        values: 0+1x25 50+25x34
    alert_rule_test:
      - {alertname: StreamdResumesFailing, eval_time: 25m}
      - alertname: StreamdResumesFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: streamd, severity: warning}
            exp_annotations:
              summary: Over 5% of resumes find their events gone or the store down. 'streamd inspect' explains one.

  - name: servers become unreachable
    interval: 1m
    input_series:
      - series: 'streamd_calls_total{job="streamd", outcome="ok"}'
        values: 0+100x60
      - series: 'streamd_calls_total{job="streamd", outcome="error"}'
        values: 0+50x60
      - series: 'streamd_calls_total{job="streamd", outcome="unreachable"}'
        values: 0+1x25 50+25x34
    alert_rule_test:
      - {alertname: StreamdCallsFailing, eval_time: 25m}
      - alertname: StreamdCallsFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: streamd, severity: warning}
            exp_annotations:
              summary: Over 2% of calls end without the server's answer. Check the MCP servers and the proxies' restarts.

  - name: most restores fail
    interval: 1m
    input_series:
      - series: 'streamd_restores_total{job="streamd", outcome="ok"}'
        values: 0+5x45
      - series: 'streamd_restores_total{job="streamd", outcome="unreachable"}'
        values: 0+1x20 30+10x24
    alert_rule_test:
      - {alertname: StreamdRestoresFailing, eval_time: 20m}
      - alertname: StreamdRestoresFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: streamd, severity: warning}
            exp_annotations:
              summary: Most sessions that a server has lost cannot be restored. Check that a server is up and accepts the handshake.

  - name: tasks die with their replicas
    interval: 1m
    input_series:
      - series: 'streamd_tasks_total{job="streamd", outcome="cancelled"}'
        values: 0+10x60
      - series: 'streamd_tasks_total{job="streamd", outcome="lost"}'
        values: 0x25 2+2x34
    alert_rule_test:
      - {alertname: StreamdTasksFailing, eval_time: 25m}
      - alertname: StreamdTasksFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {job: streamd, severity: warning}
            exp_annotations:
              summary: Over 2% of tasks end without the server's answer. Check the MCP servers and the proxies' restarts.
