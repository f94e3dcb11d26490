# TokenLatencyDrift. Samples are two minutes apart, and the rules run every half hour.
rule_files: [../alerts.yaml]
evaluation_interval: 30m

tests:
  - name: 2% a day is a drift after a week, and an incident or a handful of requests is not
    interval: 2m
    input_series:
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="creeping"}'
        values: >-
          0+100x719 72000+102x719 145440+104x719 220320+106x719 296640+108x719 374400+110x719 453600+112x719
          534240+114x719
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="creeping"}'
        values: 0+5000x5759
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="incident"}'
        values: 0+100x5399 540000+200x119 564000+100x239
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="incident"}'
        values: 0+5000x5759
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="few-requests"}'
        values: 0+0.02x719 14.4+0.04x5039
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="few-requests"}'
        values: 0+1x5759
    promql_expr_test:
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyDrift", alertstate="firing"}[8d]))
        eval_time: 7d23h
        exp_samples:
          - { labels: '{service_name="creeping"}', value: 1 }
