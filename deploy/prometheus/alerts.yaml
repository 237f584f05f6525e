groups:
  - name: bloomgate
    rules:
      # Whatever its job is called, a target is ours if it has had our metrics in the last day.
      - alert: BloomgateDown
        expr: up == 0 and on (job, instance) (last_over_time(bloomgate_build_info[1d]) or up{job="bloomgate"})
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "bloomgate is not answering" }
      - alert: BloomgateNotReady
        expr: bloomgate_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "bloomgate is refusing requests; /readyz gives the cause" }
      - alert: BloomgateReloadFailing
        expr: bloomgate_reload_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "A change to the config or a list was refused, and the old rules are in force" }
      # The causes left out pass by themselves. A hold that changes its cause is still the same hold.
      - alert: BloomgateHeldBack
        expr: max without (cause) (bloomgate_held_back{cause!~"settling|loading|keeps-changing"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.what }}{{ with $labels.list }} {{ . }}{{ end }} is held back; `bloomgate lists` gives the cause"
      - alert: BloomgateListStale
        expr: bloomgate_list_download_failing == 1 and bloomgate_list_age_seconds > 2 * 86400
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "The list {{ $labels.list }} has not been refreshed for two days" }
      - alert: BloomgateErrors
        expr: |
          sum without (status) (rate(bloomgate_errors_total{status=~"5.."}[5m]))
            > 0.1 * sum without (group, verdict) (rate(bloomgate_requests_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Over a tenth of requests fail" }
      - alert: BloomgateRefusingConnections
        expr: rate(bloomgate_connections_refused_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Connections are being turned away at a limit" }
      - alert: BloomgateLosingLogLines
        expr: rate(bloomgate_log_lines_dropped_total[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "The access log's reader is not keeping up" }
