groups:
  - name: keylane
    rules:
      - alert: KeylaneCommitStuck
        expr: changes(keylane_committed_offset[10m]) == 0 and min_over_time(keylane_lag_records[10m]) > 0 and keylane_paused == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "One record blocks the commit of {{ $labels.topic }}-{{ $labels.partition }}. `keylane status` shows which."

      - alert: KeylaneFallingBehind
        expr: |
          sum by (group, listener) (keylane_unfinished_records) > 10000
          and sum by (group, listener) (deriv(keylane_unfinished_records[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The backlog of {{ $labels.listener }} keeps growing."

      - alert: KeylaneHandlerOutage
        expr: keylane_breaker_open == 1 or keylane_flooded == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Every call of {{ $labels.listener }} is failing."

      - alert: KeylaneDisconnected
        expr: keylane_members{state="disconnected"} > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.listener }} is disconnected from Kafka."

      - alert: KeylaneCommitsFailing
        expr: rate(keylane_commits_total{outcome="failed"}[5m]) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.listener }} cannot commit, so a restart would repeat its work."

      - alert: KeylaneRecordsGivenUp
        expr: sum by (group, listener, outcome) (increase(keylane_records_total{outcome=~"dead_lettered|skipped"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.listener }} has unprocessed records with the outcome {{ $labels.outcome }}."

      - alert: KeylaneRebalancingOften
        expr: increase(keylane_rebalances_total[30m]) > 20
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} keeps rebalancing. Is an instance crashing?"
