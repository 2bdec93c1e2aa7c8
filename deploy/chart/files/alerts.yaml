groups:
- name: holdfast
  rules:
  - alert: HoldfastLoopHasNoLeader
    # It also fires when every replica is gone, and so for 30 minutes after a loop is taken back.
    expr: group by (loop) (last_over_time(holdfast_leading[30m])) unless on (loop) (holdfast_leading == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica runs the {{ $labels.loop }} loop.
  - alert: HoldfastStockTwin
    expr: max by (loop) (holdfast_stock_twin) == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: The {{ $labels.loop }} loop rests, because stock is doing its work. The log says how to turn that off.
  - alert: HoldfastIsBlind
    expr: holdfast_in_view == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} cannot see the cluster, and decides nothing."
  - alert: HoldfastWritesFail
    expr: sum by (rule) (increase(holdfast_findings_total{rule=~"write-failed|cloud-call-failed"}[10m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Requests keep failing ({{ $labels.rule }}). The log has each cause.
  - alert: HoldfastLimitIsSpent
    expr: max(holdfast_limit_remaining) == 0 and max(holdfast_limit_allowed) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: The DisruptionLimit has been spent for an hour, so resizes and scale-downs wait.
  - alert: HoldfastIsPaused
    expr: max(holdfast_paused) == 1
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: holdfast has been paused for an hour, and evicts nothing even from a dead node.
  - alert: HoldfastLedgerIsBehind
    expr: time() - holdfast_ledger_seen_until_seconds > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The ledger of {{ $labels.instance }} records nothing. Its disk may be full.
  - alert: HoldfastCausesAreUnknown
    expr: holdfast_unknown_cause_ratio > 0.2 and on (instance) sum by (instance) (increase(holdfast_terminations_total[1h])) >= 10
    for: 15m
    labels: {severity: info}
    annotations:
      summary: More than a fifth of the last hour's terminations have no known cause. An audit log would name more.
  - alert: HoldfastNodeIsSick
    expr: holdfast_guard_sick == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The guard at {{ $labels.instance }} finds that pods start slowly on its node.
