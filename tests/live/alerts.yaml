# For `promtool test rules`. Each alert fires in its trouble, and none does in health.
rule_files: [../../deploy/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
- name: health, with a handover and a short pause
  interval: 1m
  input_series:
  - {series: 'holdfast_leading{instance="a", loop="vpa"}', values: 1x10 stale}
  - {series: 'holdfast_leading{instance="b", loop="vpa"}', values: 0x11 1x90}
  - {series: 'holdfast_stock_twin{instance="b", loop="vpa"}', values: 0x100}
  - {series: 'holdfast_in_view{instance="b"}', values: 1x10 0 1x90}
  - {series: 'holdfast_findings_total{instance="b", rule="write-failed"}', values: 0x10 1x90}
  - {series: 'holdfast_limit_allowed{instance="b"}', values: 10x100}
  - {series: 'holdfast_limit_remaining{instance="b"}', values: 0x30 4x70}
  - {series: 'holdfast_paused{instance="b"}', values: 1x30 0x70}
  - {series: 'holdfast_ledger_seen_until_seconds{instance="c"}', values: 0+60x100}
  - {series: 'holdfast_unknown_cause_ratio{instance="c"}', values: 1x100}
  - {series: 'holdfast_terminations_total{instance="c"}', values: 0x10 1x90}
  - {series: 'holdfast_guard_sick{instance="d"}', values: 0x100}
  promql_expr_test:
  - {expr: 'last_over_time(ALERTS{alertstate="firing"}[100m])', eval_time: 100m, exp_samples: []}
- name: trouble
  interval: 1m
  input_series:
  - {series: 'holdfast_leading{instance="a", loop="vpa"}', values: 1x60 stale}
  - {series: 'holdfast_stock_twin{instance="b", loop="autoscaler"}', values: 1x70}
  - {series: 'holdfast_in_view{instance="b"}', values: 0x70}
  - {series: 'holdfast_findings_total{instance="b", rule="write-failed"}', values: 0+1x70}
  - {series: 'holdfast_limit_allowed{instance="b"}', values: 10x70}
  - {series: 'holdfast_limit_remaining{instance="b"}', values: 0x70}
  - {series: 'holdfast_paused{instance="b"}', values: 1x70}
  - {series: 'holdfast_ledger_seen_until_seconds{instance="c"}', values: 0x70}
  - {series: 'holdfast_unknown_cause_ratio{instance="c"}', values: 0.5x70}
  - {series: 'holdfast_terminations_total{instance="c"}', values: 0+1x70}
  - {series: 'holdfast_guard_sick{instance="d"}', values: 1x70}
  promql_expr_test:
  - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
    eval_time: 70m
    exp_samples: [{labels: '{}', value: 9}]
