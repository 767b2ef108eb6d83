# promtool test rules deploy/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a held key is a stuck commit, not a backlog, even as lag grows
    interval: 1m
    input_series:
      - { series: 'keylane_committed_offset{topic="orders",partition="0"}', values: 7+0x40 }
      - { series: 'keylane_lag_records{topic="orders",partition="0"}', values: 1+5000x40 }
      - { series: 'keylane_unfinished_records{topic="orders",partition="0"}', values: 1+1x40 }
      - { series: 'keylane_paused{topic="orders",partition="0"}', values: 0+0x40 }
    alert_rule_test:
      - { eval_time: 40m, alertname: KeylaneFallingBehind }
      - eval_time: 40m
        alertname: KeylaneCommitStuck
        exp_alerts:
          - exp_labels: { severity: warning, topic: orders, partition: "0" }
            exp_annotations:
              summary: "One record blocks the commit of orders-0. `keylane status` shows which."

  - name: a slow handler is a backlog, not a stuck commit
    interval: 1m
    input_series:
      - { series: 'keylane_committed_offset{listener="orders"}', values: 0+100x40 }
      - { series: 'keylane_lag_records{listener="orders"}', values: 1+5000x40 }
      - { series: 'keylane_unfinished_records{listener="orders"}', values: 1+5000x40 }
      - { series: 'keylane_paused{listener="orders"}', values: 0+0x40 }
    alert_rule_test:
      - { eval_time: 40m, alertname: KeylaneCommitStuck }
      - eval_time: 40m
        alertname: KeylaneFallingBehind
        exp_alerts:
          - exp_labels: { severity: warning, listener: orders }
            exp_annotations:
              summary: The backlog of orders keeps growing.
