# Every other alert, each with inputs that fire it beside inputs that must not.
rule_files: [../alerts.yaml]
evaluation_interval: 1m

tests:
  - name: the budget of 1% burns fast at 20% of slow requests, and slowly at 8%
    interval: 1m
    input_series:
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="fast", le="1.0"}'
        values: 0+80x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="fast", le="+Inf"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="fast"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="fast-whole-bound", le="1"}'
        values: 0+80x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="fast-whole-bound", le="+Inf"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="fast-whole-bound"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="slow", le="1.0"}'
        values: 0+92x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="slow", le="+Inf"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="slow"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="within", le="1.0"}'
        values: 0+99.5x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="within", le="+Inf"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="within"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="recovered", le="1.0"}'
        values: 0+50x24 1250+100x35
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="recovered", le="+Inf"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="recovered"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="few-requests", le="1.0"}'
        values: 0+0x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="few-requests", le="+Inf"}'
        values: 0+1x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="few-requests"}'
        values: 0+1x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="no-such-bound", le="2.5"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="no-such-bound", le="+Inf"}'
        values: 0+100x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="no-such-bound"}'
        values: 0+100x60
      # Pooled with the service of its name above, it would hide that one's misses.
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="fast", k8s_namespace_name="other", le="1.0"}'
        values: 0+9000x60
      - series: 'gen_ai_server_time_to_first_token_seconds_bucket{service_name="fast", k8s_namespace_name="other", le="+Inf"}'
        values: 0+9000x60
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="fast", k8s_namespace_name="other"}'
        values: 0+9000x60
      - series: 'gen_ai_server_time_to_first_token_seconds{service_name="native-only"}'
        values: '{{count:1 sum:1 buckets:[1]}}x60'
    promql_expr_test:
      - expr: group by (k8s_namespace_name, service_name) (ALERTS{alertname="LatencyBudgetFastBurn", alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{service_name="fast"}', value: 1 }
          - { labels: '{service_name="fast-whole-bound"}', value: 1 }
      - expr: group by (k8s_namespace_name, service_name) (ALERTS{alertname="LatencyBudgetSlowBurn", alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{service_name="fast"}', value: 1 }
          - { labels: '{service_name="fast-whole-bound"}', value: 1 }
          - { labels: '{service_name="slow"}', value: 1 }
      - expr: group by (service_name) (ALERTS{alertname="LatencyObjectiveUnmeasured", alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{service_name="no-such-bound"}', value: 1 }
          - { labels: '{service_name="native-only"}', value: 1 }

  - name: bandwidth collapses when the same copies take longer
    interval: 1m
    input_series:
      # From 20 GB/s to 10.
      - series: 'inferometer_transfer_bytes_total{service_name="api", gpu="0", event_type="h2d", clock="device"}'
        values: 0+1000000000x70
      - series: 'inferometer_op_duration_seconds_sum{service_name="api", gpu="0", event_type="h2d", clock="device"}'
        values: 0+0.05x44 2.25+0.1x25
      - series: 'inferometer_op_duration_seconds_count{service_name="api", gpu="0", event_type="h2d", clock="device"}'
        values: 0+100x70
      # Fewer copies at the same speed.
      - series: 'inferometer_transfer_bytes_total{service_name="api", gpu="1", event_type="h2d", clock="device"}'
        values: 0+1000000000x44 45000000000+100000000x25
      - series: 'inferometer_op_duration_seconds_sum{service_name="api", gpu="1", event_type="h2d", clock="device"}'
        values: 0+0.05x44 2.25+0.005x25
      - series: 'inferometer_op_duration_seconds_count{service_name="api", gpu="1", event_type="h2d", clock="device"}'
        values: 0+100x70
      # Many small copies.
      - series: 'inferometer_transfer_bytes_total{service_name="api", gpu="2", event_type="h2d", clock="device"}'
        values: 0+1000000000x70
      - series: 'inferometer_op_duration_seconds_sum{service_name="api", gpu="2", event_type="h2d", clock="device"}'
        values: 0+0.05x44 2.25+0.5x25
      - series: 'inferometer_op_duration_seconds_count{service_name="api", gpu="2", event_type="h2d", clock="device"}'
        values: 0+100x44 4500+100000x25
      # Hardly any bytes.
      - series: 'inferometer_transfer_bytes_total{service_name="api", gpu="3", event_type="h2d", clock="device"}'
        values: 0+1000000x70
      - series: 'inferometer_op_duration_seconds_sum{service_name="api", gpu="3", event_type="h2d", clock="device"}'
        values: 0+0.001x44 0.045+0.01x25
      - series: 'inferometer_op_duration_seconds_count{service_name="api", gpu="3", event_type="h2d", clock="device"}'
        values: 0+1x70
      # As GPU 0, with only a native histogram.
      - series: 'inferometer_transfer_bytes_total{service_name="api", instance="native", gpu="4", event_type="h2d", clock="device"}'
        values: 0+1000000000x70
      - series: 'inferometer_op_duration_seconds{service_name="api", instance="native", gpu="4", event_type="h2d", clock="device"}'
        values: >-
          {{count:0 sum:0 buckets:[0]}}+{{count:100 sum:0.05 buckets:[100]}}x44
          {{count:4500 sum:2.25 buckets:[4500]}}+{{count:100 sum:0.1 buckets:[100]}}x25
    promql_expr_test:
      - expr: group by (gpu) (present_over_time(ALERTS{alertname="CopyBandwidthCollapse", alertstate="firing"}[70m]))
        eval_time: 70m
        exp_samples:
          - { labels: '{gpu="0"}', value: 1 }
          - { labels: '{gpu="4"}', value: 1 }

  - name: a power cap counts as throttling only beside a slowdown
    interval: 1m
    input_series:
      - series: 'inferometer_gpu_throttled{instance="hot", gpu="0", reason="thermal"}'
        values: 0x9 1x15
      - series: 'inferometer_gpu_throttled{instance="warm-moment", gpu="0", reason="thermal"}'
        values: 0x9 1 1 0x13
      - series: 'inferometer_gpu_throttled{instance="busy", gpu="0", reason="power_cap"}'
        values: 1x25
      - series: 'inferometer_gpu_throttled{instance="starved", gpu="0", reason="power_cap"}'
        values: 1x25
      - series: 'inferometer_incident_open{instance="busy", kind="slower"}'
        values: 0x25
      - series: 'inferometer_incident_open{instance="busy", kind="load"}'
        values: 1x25
      - series: 'inferometer_incident_open{instance="starved", kind="slower"}'
        values: 0x9 1x15
    promql_expr_test:
      - expr: group by (instance) (present_over_time(ALERTS{alertname="GpuThrottled", alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples:
          - { labels: '{instance="hot"}', value: 1 }
          - { labels: '{instance="starved"}', value: 1 }

  - name: new GPU errors fire, and old or a few corrected ones do not
    interval: 1m
    input_series:
      - series: 'hw_errors_total{gpu="0", hw_type="gpu", error_type="uncorrected"}'
        values: 0x4 1x5
      - series: 'hw_errors_total{gpu="1", hw_type="gpu", error_type="xid"}'
        values: 0x4 1x5
      - series: 'hw_errors_total{gpu="2", hw_type="gpu", error_type="corrected"}'
        values: 0+50x10
      - series: 'hw_errors_total{gpu="3", hw_type="gpu", error_type="corrected"}'
        values: 0+1x10
      - series: 'hw_errors_total{gpu="4", hw_type="gpu", error_type="uncorrected"}'
        values: 7x10
    promql_expr_test:
      - expr: group by (gpu) (ALERTS{alertname="GpuUncorrectedErrors", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{gpu="0"}', value: 1 }
      - expr: group by (gpu) (ALERTS{alertname="GpuErrors", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{gpu="1"}', value: 1 }
          - { labels: '{gpu="2"}', value: 1 }

  - name: missing data is what was there and has gone
    interval: 1m
    input_series:
      - series: 'up{job="any", instance="down"}'
        values: 1x9 0x35
      - series: 'inferometer_build_info{job="any", instance="down"}'
        values: 1x9
      - series: 'up{job="any", instance="healthy"}'
        values: 1x45
      - series: 'inferometer_build_info{job="any", instance="healthy"}'
        values: 1x45
      - series: 'up{job="any", instance="another-program"}'
        values: 0x45
      - series: 'inferometer_tokens_total{service_name="gone", type="output"}'
        values: 0+500x24
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="gone"}'
        values: 0+50x24
      - series: 'inferometer_tokens_total{service_name="idle", type="output"}'
        values: 0+500x24 12500+0x20
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="idle"}'
        values: 0+50x24 1250+0x20
      - series: 'inferometer_tokens_total{service_name="hardly-used", type="output"}'
        values: 0+20x24
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="hardly-used"}'
        values: 0+2x24
      - series: 'inferometer_tokens_total{service_name="gone", k8s_namespace_name="other", type="output"}'
        values: 0+500x45
      - series: 'inferometer_exporter_source_success{source="broken"}'
        values: 1x9 0x35
      - series: 'inferometer_exporter_source_success{source="absent"}'
        values: 0x45
    promql_expr_test:
      - expr: group by (instance) (present_over_time(ALERTS{alertname="InferometerDown", alertstate="firing"}[45m]))
        eval_time: 45m
        exp_samples:
          - { labels: '{instance="down"}', value: 1 }
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenMetricsMissing", alertstate="firing"}[45m]))
        eval_time: 45m
        exp_samples:
          - { labels: '{service_name="gone"}', value: 1 }
      - expr: group by (source) (present_over_time(ALERTS{alertname="InferometerSourceFailing", alertstate="firing"}[45m]))
        eval_time: 45m
        exp_samples:
          - { labels: '{source="broken"}', value: 1 }

  - name: a node that loses its exporter is missed, and a removed node or a replaced pod is not
    interval: 1m
    input_series:
      - series: 'inferometer_build_info{job="any", instance="healthy"}'
        values: 1x45
      - series: 'inferometer_build_info{job="any", instance="evicted"}'
        values: 1x9
      - series: 'kube_node_info{node="evicted"}'
        values: 1x45
      - series: 'inferometer_build_info{service_instance_id="pushed"}'
        values: 1x9
      - series: 'inferometer_build_info{job="any", instance="removed"}'
        values: 1x9
      - series: 'kube_node_info{node="removed"}'
        values: 1x10
      - series: 'inferometer_build_info{job="any", instance="10.0.0.7:9464"}'
        values: 1x9
      - series: 'inferometer_build_info{job="any", instance="upgraded", version="1"}'
        values: 1x9
      - series: 'inferometer_build_info{job="any", instance="upgraded", version="2"}'
        values: _x10 1x35
    promql_expr_test:
      - expr: group by (instance, service_instance_id) (present_over_time(ALERTS{alertname="InferometerDown", alertstate="firing"}[45m]))
        eval_time: 45m
        exp_samples:
          - { labels: '{instance="evicted"}', value: 1 }
          - { labels: '{service_instance_id="pushed"}', value: 1 }

  - name: the last exporter is missed even without an up series
    interval: 1m
    input_series:
      - series: 'inferometer_build_info{job="any", instance="pushing"}'
        values: 1x9
    promql_expr_test:
      - expr: group by (severity) (ALERTS{alertname="InferometerDown", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: group by (severity) (ALERTS{alertname="InferometerDown", alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{severity="warning"}', value: 1 }

  - name: data that keeps being dropped fires, and one burst or a trickle does not
    interval: 1m
    input_series:
      - series: 'inferometer_exporter_dropped_total{reason="busy"}'
        values: 0+5x30
      - series: 'inferometer_recorder_dropped_total{reason="unmatched_end"}'
        values: 0+5x30
      - series: 'inferometer_exporter_overflowed_total'
        values: 0+5x30
      - series: 'inferometer_exporter_push_failures_total'
        values: 0+2x30
      - series: 'inferometer_exporter_dropped_total{reason="malformed"}'
        values: 0x4 500x25
      - series: 'inferometer_exporter_dropped_total{reason="bad_time"}'
        values: 0+0.5x30
      - series: 'inferometer_exporter_dropped_total{reason="wrong_signal"}'
        values: 0+5x30
      - series: 'inferometer_exporter_dropped_total{reason="slow_step_rate_limit"}'
        values: 0+5x30
      - series: 'inferometer_recorder_dropped_total{reason="slow_step_rate_limit"}'
        values: 0+5x30
    promql_expr_test:
      - expr: group by (reason) (present_over_time(ALERTS{alertname="InferometerDataDropped", alertstate="firing"}[30m]))
        eval_time: 30m
        exp_samples:
          - { labels: '{reason="busy"}', value: 1 }
          - { labels: '{reason="unmatched_end"}', value: 1 }
          - { labels: '{reason="series_limit"}', value: 1 }
          - { labels: '{reason="push_failing"}', value: 1 }

  - name: requests that keep failing page, and hang-ups, a burst or a few do not
    interval: 1m
    input_series:
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="failing"}'
        values: 0+80x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="failing", error_type="engine_error"}'
        values: 0+15x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="failing", error_type="aborted"}'
        values: 0+5x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="hang-ups"}'
        values: 0+50x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="hang-ups", error_type="cancelled"}'
        values: 0+50x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="burst"}'
        values: 0+100x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="burst", error_type="engine_error"}'
        values: 0x4 200x10
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="rare"}'
        values: 0+1000x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="rare", error_type="engine_error"}'
        values: 0+10x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="quiet", error_type="engine_error"}'
        values: 0+0.5x15
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="failing", k8s_namespace_name="other"}'
        values: 0+9000x15
      - series: 'gen_ai_server_request_duration_seconds{service_name="native"}'
        values: '{{count:0 sum:0 buckets:[0]}}+{{count:50 sum:1 buckets:[50]}}x15'
      - series: 'gen_ai_server_request_duration_seconds{service_name="native", error_type="timeout"}'
        values: '{{count:0 sum:0 buckets:[0]}}+{{count:50 sum:1 buckets:[50]}}x15'
      # Counted twice, it would reach five failures.
      - series: 'gen_ai_server_request_duration_seconds{service_name="both", error_type="timeout"}'
        values: '{{count:0 sum:0 buckets:[0]}}+{{count:0.75 sum:1 buckets:[0.75]}}x15'
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="both", error_type="timeout"}'
        values: 0+0.75x15
    alert_rule_test:
      - alertname: RequestsFailing
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: failing }
            exp_annotations:
              summary: 20% of the requests to failing fail, most often with engine_error.
              runbook_url: http://localhost:9464/docs/alerts.md#requestsfailing
          - exp_labels: { severity: critical, service_name: native }
            exp_annotations:
              summary: 50% of the requests to native fail, most often with timeout.
              runbook_url: http://localhost:9464/docs/alerts.md#requestsfailing
