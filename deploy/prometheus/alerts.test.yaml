rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'bloomgate_list_download_failing{list="ads"}', values: 1x30 }
      - { series: 'bloomgate_list_age_seconds{list="ads"}', values: 200000x30 }
      - { series: 'bloomgate_list_age_seconds{list="local"}', values: 900000x30 }
      - { series: 'bloomgate_requests_total{verdict="allow"}', values: 0+80x30 }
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
