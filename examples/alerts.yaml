# Prometheus rules for kbackup. The thresholds suit hourly backups, a daily verification and a drill each week.
groups:
  - name: kbackup-store # From `kbackup status --max-age 2h --max-drill-age 8d -o prometheus`.
    rules:
      - alert: KbackupSeriesNotOk
        expr: kbackup_series_ok == 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }} has no recent complete backup. Run kbackup status."
      - alert: KbackupStoreNotOk
        expr: kbackup_status_ok == 0 unless on () (kbackup_series_ok == 0 or kbackup_series_drill_ok == 0)
        labels: { severity: warning }
        annotations:
          summary: A backup's record cannot be read. Run kbackup status.
      - alert: KbackupSeriesShrunk
        expr: kbackup_series_shrunk == 1
        labels: { severity: warning }
        annotations:
          summary: "The last backup of {{ $labels.cluster }} has lost most of its objects."
      - alert: KbackupSeriesNotDrilled
        expr: kbackup_series_drill_ok == 0 or kbackup_series_drill_failed == 1
        labels: { severity: warning }
        annotations:
          summary: "A drill of {{ $labels.cluster }} has failed, or none has passed lately. Run kbackup status."
      # Remove this one if you do not run `status`.
      - alert: KbackupStatusNotRunning
        expr: absent(kbackup_status_timestamp_seconds) or time() - kbackup_status_timestamp_seconds > 3600
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: Nothing has looked at the store for an hour.
  - name: kbackup-runs # From --push-gateway, --metrics-file and `watch --listen`.
    rules:
      - alert: KbackupBackupFailed
        expr: kbackup_last_run_success == 0
        labels: { severity: warning }
        annotations:
          summary: "The last backup of {{ $labels.cluster }} failed, or is partial."
      - alert: KbackupBackupStale
        expr: |
          time() - kbackup_last_success_timestamp_seconds > 7200
          or (kbackup_last_run_success unless kbackup_last_success_timestamp_seconds)
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.cluster }} has had no complete backup for two hours."
      - alert: KbackupVerifyFailed
        expr: kbackup_verify_last_run_success == 0 or time() - kbackup_verify_last_run_timestamp_seconds > 172800
        labels: { severity: critical }
        annotations:
          summary: "The backups of {{ $labels.cluster }} are damaged, or were not verified for two days."
      - alert: KbackupDrillFailed
        expr: kbackup_drill_last_run_success == 0 or time() - kbackup_drill_last_run_timestamp_seconds > 691200
        labels: { severity: warning }
        annotations:
          summary: "The last drill of {{ $labels.cluster }} failed, or none has run for eight days."
      - alert: KbackupWatcherBehind
        expr: kbackup_watch_healthy == 0 or time() - kbackup_watch_covered_timestamp_seconds > 300
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The watcher of {{ $labels.cluster }} is not storing changes."
