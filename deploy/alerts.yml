# Prometheus alert rules for `rowproof watch`. They expect the scrape job to be named rowproof.
groups:
  - name: rowproof
    rules:
      - alert: RowproofDifference
        expr: rowproof_verdict{verdict="inconsistent"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The target differs from the source. The status page of {{ $labels.instance }} names the tables."

      # The timestamp is 0 until every row has been read, and RowproofStalled covers that time.
      - alert: RowproofVerdictStale
        expr: time() - (rowproof_verified_through_timestamp_seconds > 0) > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not verified the changes of the last 10 minutes."

      # A table that is skipped or stays undecided. A first sweep is no reason to alert.
      - alert: RowproofIncomplete
        expr: rowproof_verdict{verdict="incomplete"} == 1 and ignoring (verdict) rowproof_check_progress_ratio == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot decide. Its status page says why."

      - alert: RowproofStalled
        expr: |
          rowproof_verified_through_timestamp_seconds == 0
          and rowproof_standby == 0
          and increase(rowproof_chunk_duration_seconds_count[15m]) == 0
          unless ignoring (reason) increase(rowproof_throttled_seconds_total{reason="window"}[15m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has rows left to read, and has read no chunk for 15 minutes."

      - alert: RowproofDown
        expr: up{job="rowproof"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not answer."
