# Prometheus rules, for servers and proxies scraped under jobs whose names begin with meterbook.
groups:
  - name: meterbook
    rules:
      - alert: MeterbookDown
        expr: up{job=~"meterbook.*"} == 0 or storage_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A node or its database does not answer."}
      - alert: MeterbookProjectorBehind
        expr: max(projector_lag_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Stored events have waited over two minutes for the projector."}
      - alert: MeterbookRollupBehind
        expr: max by (rollup) (rollup_lag) > 50000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A rollup lags, so answers are slow. See its last error in diagnostics."}
      - alert: MeterbookDeadLetters
        expr: max(projector_dead_letters) > 0
        labels: {severity: warning}
        annotations: {summary: "Some events are in no total. Run: meterbook dead-letters list"}
      - alert: MeterbookEventsRejected
        expr: increase(ingest_events_rejected_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A sender's events are being refused."}
      - alert: MeterbookArchiveLost
        expr: max(archive_files_lost) > 0
        labels: {severity: critical}
        annotations: {summary: "An archived file is missing or damaged. Run: meterbook verify"}
      - alert: MeterbookBookedAhead
        expr: max(booking_time_ahead_seconds) > 3600
        labels: {severity: critical}
        annotations: {summary: "A clock is or was wrong. Run: meterbook ledger set-back"}
      - alert: MeterbookBackupOld
        expr: time() - max(backup_last_success_seconds) > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "No scheduled backup has succeeded for two days."}
      - alert: MeterbookProxyLosingEvents
        expr: increase(usage_events_dropped_total[5m]) > 0 or increase(usage_wal_append_failed_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "A proxy cannot write its WAL, or has dropped events."}
      - alert: MeterbookProxyCannotUpload
        expr: increase(usage_events_upload_failed_total[10m]) > 0 and increase(usage_events_upload_success_total[10m]) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A proxy's events are piling up in its WAL."}
      - alert: MeterbookUpstreamFailing
        expr: >-
          sum by (upstream) (rate(proxy_errors_total{kind!="request"}[5m]))
          > 0.2 * sum by (upstream) (rate(proxy_calls_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over a fifth of the calls to an upstream fail. Check its keys and its quota."}
