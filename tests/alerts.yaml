# For `promtool test rules`.
rule_files: [../deploy/alerts.yaml]
tests:
  - name: An automatic rollback alerts at once, and once for all runners.
    interval: 1m
    input_series:
      - series: channels_addon_rolled_back{addon="a", instance="x"}
        values: 0 1
      - series: channels_addon_rolled_back{addon="a", instance="y"}
        values: 0 1
    alert_rule_test:
      - alertname: ChannelsAddonRolledBack
        eval_time: 0m
        exp_alerts: []
      - alertname: ChannelsAddonRolledBack
        eval_time: 1m
        exp_alerts:
          - exp_labels: {addon: a, severity: warning}
            exp_annotations:
              summary: An upgrade of addon a was rolled back automatically
              description: "`channels history addon a` gives the cause."
