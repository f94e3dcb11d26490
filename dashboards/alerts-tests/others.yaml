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
      - series: 'gen_ai_server_time_to_first_token_seconds{service_name="native-only"}'
        values: '{{count:1 sum:1 buckets:[1]}}x60'
    promql_expr_test:
      - expr: group by (service_name) (ALERTS{alertname="LatencyBudgetFastBurn", alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - { labels: '{service_name="fast"}', value: 1 }
          - { labels: '{service_name="fast-whole-bound"}', value: 1 }
      - expr: group by (service_name) (ALERTS{alertname="LatencyBudgetSlowBurn", alertstate="firing"})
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

  - name: first tokens and tails are compared with the hours before
    interval: 1m
    input_series:
      - series: 'gen_ai_server_time_to_first_token_seconds_sum{service_name="doubled"}'
        values: 0+20x59 1200+40x30
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="doubled"}'
        values: 0+100x90
      - series: 'gen_ai_server_time_to_first_token_seconds_sum{service_name="a-little-slower"}'
        values: 0+20x59 1200+24x30
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="a-little-slower"}'
        values: 0+100x90
      - series: 'gen_ai_server_time_to_first_token_seconds_sum{service_name="few-requests"}'
        values: 0+0.2x59 12+1x30
      - series: 'gen_ai_server_time_to_first_token_seconds_count{service_name="few-requests"}'
        values: 0+1x90
      # From 1h, 3% of tokens take up to five times as long, or only 0.5% do.
      - series: 'inferometer_inter_token_latency_seconds_bucket{service_name="tail", le="0.02"}'
        values: 0+5000x59 300000+4850x30
      - series: 'inferometer_inter_token_latency_seconds_bucket{service_name="tail", le="0.1"}'
        values: 0+5000x90
      - series: 'inferometer_inter_token_latency_seconds_bucket{service_name="tail", le="+Inf"}'
        values: 0+5000x90
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="tail"}'
        values: 0+5000x90
      - series: 'gen_ai_server_time_per_output_token_seconds_bucket{service_name="spans-tail", le="0.02"}'
        values: 0+100x59 6000+97x30
      - series: 'gen_ai_server_time_per_output_token_seconds_bucket{service_name="spans-tail", le="0.1"}'
        values: 0+100x90
      - series: 'gen_ai_server_time_per_output_token_seconds_bucket{service_name="spans-tail", le="+Inf"}'
        values: 0+100x90
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="spans-tail"}'
        values: 0+100x90
      - series: 'inferometer_inter_token_latency_seconds_bucket{service_name="beyond-p99", le="0.02"}'
        values: 0+5000x59 300000+4975x30
      - series: 'inferometer_inter_token_latency_seconds_bucket{service_name="beyond-p99", le="0.1"}'
        values: 0+5000x90
      - series: 'inferometer_inter_token_latency_seconds_bucket{service_name="beyond-p99", le="+Inf"}'
        values: 0+5000x90
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="beyond-p99"}'
        values: 0+5000x90
      - series: 'gen_ai_server_time_per_output_token_seconds_bucket{service_name="few-requests", le="0.02"}'
        values: 0+2x59 120+1x30
      - series: 'gen_ai_server_time_per_output_token_seconds_bucket{service_name="few-requests", le="0.1"}'
        values: 0+2x90
      - series: 'gen_ai_server_time_per_output_token_seconds_bucket{service_name="few-requests", le="+Inf"}'
        values: 0+2x90
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="few-requests"}'
        values: 0+2x90
    promql_expr_test:
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TimeToFirstTokenRegression", alertstate="firing"}[2h]))
        eval_time: 90m
        exp_samples:
          - { labels: '{service_name="doubled"}', value: 1 }
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyTailRegression", alertstate="firing"}[2h]))
        eval_time: 90m
        exp_samples:
          - { labels: '{service_name="tail"}', value: 1 }
          - { labels: '{service_name="spans-tail"}', value: 1 }

  - name: a new version is compared with the old, beside it or after it
    interval: 1m
    input_series:
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="canary", service_version="9"}'
        values: 0+4x60
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="canary", service_version="9"}'
        values: 0+200x60
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="canary", service_version="10"}'
        values: _x20 0+0.24x40
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="canary", service_version="10"}'
        values: _x20 0+10x40
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="replaced", service_version="9"}'
        values: 0+4x20
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="replaced", service_version="9"}'
        values: 0+200x20
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="replaced", service_version="10"}'
        values: _x20 0+4.8x40
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="replaced", service_version="10"}'
        values: _x20 0+200x40
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="faster", service_version="9"}'
        values: 0+4x60
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="faster", service_version="9"}'
        values: 0+200x60
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="faster", service_version="10"}'
        values: _x20 0+0.14x40
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="faster", service_version="10"}'
        values: _x20 0+10x40
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="few-requests", service_version="9"}'
        values: 0+4x60
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="few-requests", service_version="9"}'
        values: 0+200x60
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="few-requests", service_version="10"}'
        values: _x20 0+0.04x40
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="few-requests", service_version="10"}'
        values: _x20 0+1x40
    promql_expr_test:
      - expr: group by (service_name, service_version) (present_over_time(ALERTS{alertname="NewVersionSlower", alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - { labels: '{service_name="canary", service_version="10"}', value: 1 }
          - { labels: '{service_name="replaced", service_version="10"}', value: 1 }

  - name: a pod is stalled when it holds requests and makes no tokens
    interval: 1m
    input_series:
      - series: 'inferometer_requests_in_flight{service_name="api", k8s_pod_name="hung"}'
        values: 4x25
      - series: 'inferometer_tokens_total{service_name="api", k8s_pod_name="hung", type="output"}'
        values: 0+500x9 5000+0x15
      - series: 'inferometer_requests_in_flight{service_name="api", k8s_pod_name="healthy"}'
        values: 4x25
      - series: 'inferometer_tokens_total{service_name="api", k8s_pod_name="healthy", type="output"}'
        values: 0+500x25
      - series: 'inferometer_requests_in_flight{service_name="api", k8s_pod_name="idle"}'
        values: 4x9 0x15
      - series: 'inferometer_tokens_total{service_name="api", k8s_pod_name="idle", type="output"}'
        values: 0+500x9 5000+0x15
      - series: 'inferometer_requests_in_flight{service_name="api", k8s_pod_name="long-prefill"}'
        values: 1x25
      - series: 'inferometer_tokens_total{service_name="api", k8s_pod_name="long-prefill", type="output"}'
        values: 0+500x9 5000+0x5 5000+500x9
    promql_expr_test:
      - expr: group by (k8s_pod_name) (present_over_time(ALERTS{alertname="TokenGenerationStalled", alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples:
          - { labels: '{k8s_pod_name="hung"}', value: 1 }

  - name: a healthy node does not hide a stalled one when both push to VictoriaMetrics
    interval: 1m
    input_series:
      - series: 'inferometer_requests_in_flight{service_name="api", service_instance_id="hung"}'
        values: 4x25
      - series: 'inferometer_requests_in_flight{service_name="api", service_instance_id="healthy"}'
        values: 4x25
      - series: 'inferometer_tokens_total{service_name="api", service_instance_id="healthy", type="output"}'
        values: 0+500x25
    promql_expr_test:
      - expr: group by (service_instance_id) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{service_instance_id="hung"}', value: 1 }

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
    promql_expr_test:
      - expr: group by (gpu) (present_over_time(ALERTS{alertname="CopyBandwidthCollapse", alertstate="firing"}[70m]))
        eval_time: 70m
        exp_samples:
          - { labels: '{gpu="0"}', value: 1 }

  - name: a power cap counts as throttling only beside a slowdown
    interval: 1m
    input_series:
      - series: 'inferometer_gpu_throttled{instance="hot", gpu="0", reason="thermal"}'
        values: 0x39 1x25
      - series: 'inferometer_gpu_throttled{instance="warm-moment", gpu="0", reason="thermal"}'
        values: 0x39 1 1 0x23
      - series: 'inferometer_gpu_throttled{instance="busy", gpu="0", reason="power_cap"}'
        values: 1x65
      - series: 'inferometer_gpu_throttled{instance="starved", gpu="0", reason="power_cap"}'
        values: 1x65
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="steady", instance="busy"}'
        values: 0+100x65
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="steady", instance="busy"}'
        values: 0+5000x65
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="slowed", instance="starved"}'
        values: 0+100x44 4500+120x20
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="slowed", instance="starved"}'
        values: 0+5000x65
    promql_expr_test:
      - expr: group by (instance) (present_over_time(ALERTS{alertname="GpuThrottled", alertstate="firing"}[65m]))
        eval_time: 65m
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
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="gone"}'
        values: 0+1x24
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="gone"}'
        values: 0+50x24
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="idle"}'
        values: 0+1x24 25+0x20
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="idle"}'
        values: 0+50x24 1250+0x20
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="hardly-used"}'
        values: 0+0.04x24
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="hardly-used"}'
        values: 0+2x24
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
