# Example Prometheus rules for the loop's /metrics. The durations suit --interval=1m.
#
# Every runner reports the same addons, so the rules about addons take the runners together.
groups:
  - name: channels
    rules:
      - alert: ChannelsPassesFailing
        expr: time() - channels_last_success_timestamp_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has had no good pass for ten minutes"
          description: Its /readyz and its log give the reason.

      - alert: ChannelsAddonDown
        expr: max without (instance, pod) (channels_addon_probe_failing) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Addon {{ $labels.addon }} is Unhealthy"
          description: "`channels status {{ $labels.addon }}` gives the cause."

      - alert: ChannelsAddonRolledBack
        expr: max without (instance, pod) (channels_addon_rolled_back) == 1
        labels:
          severity: warning
        annotations:
          summary: "An upgrade of addon {{ $labels.addon }} was rolled back automatically"
          description: "`channels history addon {{ $labels.addon }}` gives the cause."

      # An advisory cause, or a rollout or a pod's start that does not end.
      - alert: ChannelsAddonNotReady
        expr: >-
          max without (instance, pod, health) (channels_addon_health{health="Ready"}) == 0
          unless max without (instance, pod) (channels_addon_probe_failing + channels_addon_paused) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Addon {{ $labels.addon }} has not been Ready for 30 minutes"
          description: "`channels status {{ $labels.addon }}` gives the cause."

      - alert: ChannelsAddonDrifted
        expr: max without (instance, pod) (channels_addon_drifted_objects) > 0
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "Objects of addon {{ $labels.addon }} were edited or deleted"
          description: "`channels status {{ $labels.addon }}` says which, and by whom."

      - alert: ChannelsAddonLeftPaused
        expr: max without (instance, pod) (channels_addon_paused) == 1
        for: 24h
        labels:
          severity: info
        annotations:
          summary: "Addon {{ $labels.addon }} has been paused for a day"
          description: "It gets no upgrade until `channels resume addon {{ $labels.addon }}`."

      - alert: ChannelsAddonLeftRolledBack
        expr: max without (instance, pod) (channels_addon_held) == 1
        for: 24h
        labels:
          severity: info
        annotations:
          summary: "Addon {{ $labels.addon }} has been held by a rollback for a day"
          description: "Publish a fixed revision, or run `channels retry addon {{ $labels.addon }}`."

      - alert: ChannelsHealthStale
        expr: channels_watch_errors > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot read some objects"
          description: Their health is unknown. The log says what cannot be read.

      # Longer than a week's wait for a window, on top of a leader's time.
      - alert: ChannelsUpgradeStarved
        expr: max without (instance, pod, reason) (channels_addon_pending{reason=~"Follow|Window"}) == 1
        for: 14d
        labels:
          severity: info
        annotations:
          summary: "An upgrade of addon {{ $labels.addon }} has waited for two weeks"
          description: "`channels status {{ $labels.addon }}` says for what."
