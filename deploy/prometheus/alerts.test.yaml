rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'bloomgate_list_download_failing{list="ads"}', values: 1x30 }
      - { series: 'bloomgate_list_age_seconds{list="ads"}', values: 200000x30 }
      - { series: 'bloomgate_list_age_seconds{list="local"}', values: 900000x30 }
      - { series: 'bloomgate_requests_total{group="lab",verdict="allow"}', values: 0+80x30 }
      - { series: 'bloomgate_requests_total{verdict="error"}', values: 0+20x30 }
      - { series: 'bloomgate_errors_total{status="502"}', values: 0+20x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: BloomgateListStale
        exp_alerts:
          - exp_labels: { severity: warning, list: ads }
            exp_annotations: { summary: "The list ads has not been refreshed for two days" }
      - eval_time: 20m
        alertname: BloomgateErrors
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Over a tenth of requests fail" }
  - interval: 1m
    input_series:
      - { series: 'bloomgate_held_back{what="index",cause="not-stored"}', values: 1x30 }
      - { series: 'bloomgate_held_back{what="list",list="ads",cause="open-for-writing"}', values: 1x9 stale }
      - { series: 'bloomgate_held_back{what="list",list="ads",cause="unreadable"}', values: _x10 1x20 }
      - { series: 'bloomgate_held_back{what="list",list="mended",cause="unreadable"}', values: 1x9 stale }
      - { series: 'bloomgate_held_back{what="list",list="new",cause="settling"}', values: 1x30 }
      - { series: 'bloomgate_held_back{what="list",list="large",cause="loading"}', values: 1x30 }
      - { series: 'bloomgate_held_back{what="list",list="busy",cause="keeps-changing"}', values: 1x30 }
    alert_rule_test:
      - eval_time: 8m
        alertname: BloomgateHeldBack
        exp_alerts: []
      - eval_time: 20m
        alertname: BloomgateHeldBack
        exp_alerts:
          - exp_labels: { severity: warning, what: index }
            exp_annotations: { summary: "The index is held back; `bloomgate lists` gives the cause" }
          - exp_labels: { severity: warning, what: list, list: ads }
            exp_annotations: { summary: "The list ads is held back; `bloomgate lists` gives the cause" }
  - interval: 1m
    input_series:
      - { series: 'up{job="pods",instance="ours"}', values: 1x4 0x25 }
      - { series: 'up{job="pods",instance="another"}', values: 0x30 }
      - { series: 'bloomgate_build_info{job="pods",instance="ours"}', values: 1x4 stale }
      - { series: bloomgate_ready, values: 0x30 }
      - { series: bloomgate_reload_failing, values: 1x30 }
      - { series: bloomgate_connections_refused_total, values: 0+5x30 }
      - { series: bloomgate_log_lines_dropped_total, values: 0+5x30 }
    alert_rule_test:
      - eval_time: 20m
        alertname: BloomgateDown
        exp_alerts:
          - exp_labels: { severity: critical, job: pods, instance: ours }
            exp_annotations: { summary: "bloomgate is not answering" }
      - eval_time: 20m
        alertname: BloomgateNotReady
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "bloomgate is refusing requests; /readyz gives the cause" }
      - eval_time: 20m
        alertname: BloomgateReloadFailing
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "A change to the config or a list was refused, and the old rules are in force" }
      - eval_time: 20m
        alertname: BloomgateRefusingConnections
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Connections are being turned away at a limit" }
      - eval_time: 20m
        alertname: BloomgateLosingLogLines
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "The access log's reader is not keeping up" }
