# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a difference fires until it is mended
    interval: 1m
    input_series:
      - series: 'rowproof_verdict{verdict="inconsistent"}'
        values: 0 0 1 1 1 0
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="RowproofDifference"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []

  - name: an idle source is no stall, and a verdict that stops is stale
    interval: 1m
    input_series:
      - series: 'rowproof_verified_through_timestamp_seconds'
        values: 1+60x30 1801x30
      - series: 'rowproof_standby'
        values: 0x60
      - series: 'rowproof_chunk_duration_seconds_count'
        values: 9x60
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{alertname="RowproofVerdictStale"}', value: 1}]

  - name: a first sweep alerts only when it stops
    interval: 1m
    input_series:
      - series: 'rowproof_verified_through_timestamp_seconds'
        values: 0x70
      - series: 'rowproof_standby'
        values: 0x70
      - series: 'rowproof_chunk_duration_seconds_count'
        values: 0+5x40 200x30
      - series: 'rowproof_throttled_seconds_total{reason="window"}'
        values: 0x70
      - series: 'rowproof_verdict{verdict="incomplete"}'
        values: 1x70
      - series: 'rowproof_check_progress_ratio'
        values: 0.5x70
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{alertname="RowproofStalled"}', value: 1}]

  - name: waiting for the window is no stall
    interval: 1m
    input_series:
      - series: 'rowproof_verified_through_timestamp_seconds'
        values: 0x60
      - series: 'rowproof_standby'
        values: 0x60
      - series: 'rowproof_chunk_duration_seconds_count'
        values: 0x60
      - series: 'rowproof_throttled_seconds_total{reason="window"}'
        values: 0+60x60
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: []

  - name: standing by is no stall
    interval: 1m
    input_series:
      - series: 'rowproof_verified_through_timestamp_seconds'
        values: 0x60
      - series: 'rowproof_standby'
        values: 1x60
      - series: 'rowproof_chunk_duration_seconds_count'
        values: 0x60
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: []

  - name: a table stays undecided
    interval: 1m
    input_series:
      - series: 'rowproof_verdict{verdict="incomplete"}'
        values: 1x60
      - series: 'rowproof_check_progress_ratio'
        values: 1x60
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{alertname="RowproofIncomplete"}', value: 1}]

  - name: the sidecar is gone
    interval: 1m
    input_series:
      - series: 'up{job="rowproof"}'
        values: 1 0x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples: [{labels: '{alertname="RowproofDown"}', value: 1}]
