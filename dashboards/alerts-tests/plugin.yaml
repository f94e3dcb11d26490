# The alerts on what the vLLM plugin records.
rule_files: [../alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a frozen engine fires in two minutes, also while clients retry, and clears when it thaws
    interval: 15s
    input_series:
      # Each is frozen from 5m to 10m.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="three-streams"}'
        values: 3x60
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="three-streams", phase="decode"}'
        values: 0+100x20 2000x19 2100+100x19
      - series: 'inferometer_tokens_total{k8s_pod_name="three-streams", type="output"}'
        values: 0+300x20 6000x19 6300+300x19
      - series: 'gen_ai_server_request_duration_seconds_count{k8s_pod_name="three-streams", error_type="cancelled"}'
        values: 0x60
      # Its one client waits 45 s, and tries again 15 s later.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="patient-retries"}'
        values: 1x20 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0 1 1 1 0 1 1x19
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="patient-retries", phase="decode"}'
        values: 0+100x20 2000x19 2100+100x19
      - series: 'inferometer_tokens_total{k8s_pod_name="patient-retries", type="output"}'
        values: 0+300x20 6000x19 6300+300x19
      - series: 'gen_ai_server_request_duration_seconds_count{k8s_pod_name="patient-retries", error_type="cancelled"}'
        values: 0x22 1x3 2x3 3x3 4x3 5x21
      # Its clients spend most of their time backing off.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="hasty-retries"}'
        values: 1x20 0 2 0 0 0 2 0 0 0 2 0 0 0 2 0 0 0 2 0 0 1x19
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="hasty-retries", phase="decode"}'
        values: 0+100x20 2000x19 2100+100x19
      - series: 'inferometer_tokens_total{k8s_pod_name="hasty-retries", type="output"}'
        values: 0+300x20 6000x19 6300+300x19
      - series: 'gen_ai_server_request_duration_seconds_count{k8s_pod_name="hasty-retries", error_type="cancelled"}'
        values: 0x22 2x3 4x3 6x3 8x3 10x21
    promql_expr_test:
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - { labels: '{k8s_pod_name="three-streams"}', value: 1 }
          - { labels: '{k8s_pod_name="patient-retries"}', value: 1 }
          - { labels: '{k8s_pod_name="hasty-retries"}', value: 1 }
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{k8s_pod_name="three-streams"}', value: 1 }
          - { labels: '{k8s_pod_name="patient-retries"}', value: 1 }
          - { labels: '{k8s_pod_name="hasty-retries"}', value: 1 }
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 13m
        exp_samples: []

  - name: a frozen engine fires in two minutes when it is scraped once a minute
    interval: 1m
    input_series:
      - series: 'inferometer_requests_in_flight{k8s_pod_name="frozen"}'
        values: 3x10
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="frozen", phase="decode"}'
        values: 0+100x5 500x5
      - series: 'inferometer_tokens_total{k8s_pod_name="frozen", type="output"}'
        values: 0+300x5 1500x5
    promql_expr_test:
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - { labels: '{k8s_pod_name="frozen"}', value: 1 }

  - name: a healthy engine that is scraped every 15s is not stalled
    interval: 15s
    input_series:
      - series: 'inferometer_requests_in_flight{k8s_pod_name="eight-minute-prefill"}'
        values: 1x60
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="eight-minute-prefill", phase="decode"}'
        values: 5x40 6+100x20
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="eight-minute-prefill", phase="prefill"}'
        values: 0+1x60
      - series: 'inferometer_tokens_total{k8s_pod_name="eight-minute-prefill", type="output"}'
        values: 0+5x8 40x31 100+100x20
      # Its first prefill of this batch size has no series before it.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="new-step-series"}'
        values: 0x15 1x8 0x36
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="new-step-series", phase="decode"}'
        values: 5x60
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="new-step-series", phase="prefill"}'
        values: _x20 1+1x4 5x36
      - series: 'inferometer_tokens_total{k8s_pod_name="new-step-series", type="output"}'
        values: 9x60
      - series: 'inferometer_requests_in_flight{k8s_pod_name="embeddings"}'
        values: 2x60
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="embeddings", phase="prefill"}'
        values: 0+10x60
      - series: 'gen_ai_server_request_duration_seconds_count{k8s_pod_name="embeddings"}'
        values: 0+10x60
      - series: 'inferometer_requests_in_flight{k8s_pod_name="idle"}'
        values: 0x60
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="idle", phase="decode"}'
        values: 5x60
      - series: 'inferometer_tokens_total{k8s_pod_name="idle", type="output"}'
        values: 9x60
      # The scrape at 5m comes just after a burst has arrived.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="woken"}'
        values: 0x19 50x40
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="woken", phase="decode"}'
        values: 5x20 105+100x40
      - series: 'inferometer_tokens_total{k8s_pod_name="woken", type="output"}'
        values: 9x20 109+100x40
      # Its clients hang up just after their last token, and it stays idle.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="deserted"}'
        values: 5x20 0x40
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="deserted", phase="decode"}'
        values: 0+1x20 20x40
      - series: 'inferometer_tokens_total{k8s_pod_name="deserted", type="output"}'
        values: 0+5x20 100x40
      - series: 'gen_ai_server_request_duration_seconds_count{k8s_pod_name="deserted", error_type="cancelled"}'
        values: 0x20 5x40
      # Its first step compiles kernels for five minutes.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="starting"}'
        values: 1x60
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="starting", phase="decode"}'
        values: _x20 1+100x40
      - series: 'inferometer_tokens_total{k8s_pod_name="starting", type="output"}'
        values: 0x19 1+100x40
      # Its exporter stops pushing, so the last samples linger.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="unheard"}'
        values: 3x20
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="unheard", phase="decode"}'
        values: 0+100x20
      - series: 'inferometer_tokens_total{k8s_pod_name="unheard", type="output"}'
        values: 0+300x20
    promql_expr_test:
      - expr: group by (k8s_pod_name) (present_over_time(ALERTS{alertname="TokenGenerationStalled", alertstate="firing"}[20m]))
        eval_time: 15m
        exp_samples: []

  - name: a healthy engine that is scraped every 1m is not stalled
    interval: 1m
    input_series:
      - series: 'inferometer_requests_in_flight{k8s_pod_name="eight-minute-prefill"}'
        values: 1x15
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="eight-minute-prefill", phase="decode"}'
        values: 5x10 6+100x5
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="eight-minute-prefill", phase="prefill"}'
        values: 0+1x15
      - series: 'inferometer_tokens_total{k8s_pod_name="eight-minute-prefill", type="output"}'
        values: 0+5x2 10x7 100+100x5
      # Its first prefill of this batch size has no series before it.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="new-step-series"}'
        values: 0x3 1x2 0x9
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="new-step-series", phase="decode"}'
        values: 5x15
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="new-step-series", phase="prefill"}'
        values: _x5 1+1x1 2x9
      - series: 'inferometer_tokens_total{k8s_pod_name="new-step-series", type="output"}'
        values: 9x15
      - series: 'inferometer_requests_in_flight{k8s_pod_name="embeddings"}'
        values: 2x15
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="embeddings", phase="prefill"}'
        values: 0+10x15
      - series: 'gen_ai_server_request_duration_seconds_count{k8s_pod_name="embeddings"}'
        values: 0+10x15
      - series: 'inferometer_requests_in_flight{k8s_pod_name="idle"}'
        values: 0x15
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="idle", phase="decode"}'
        values: 5x15
      - series: 'inferometer_tokens_total{k8s_pod_name="idle", type="output"}'
        values: 9x15
      # The scrape at 5m comes just after a burst has arrived.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="woken"}'
        values: 0x4 50x10
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="woken", phase="decode"}'
        values: 5x5 105+100x10
      - series: 'inferometer_tokens_total{k8s_pod_name="woken", type="output"}'
        values: 9x5 109+100x10
      # Its clients hang up just after their last token, and it stays idle.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="deserted"}'
        values: 5x5 0x10
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="deserted", phase="decode"}'
        values: 0+1x5 5x10
      - series: 'inferometer_tokens_total{k8s_pod_name="deserted", type="output"}'
        values: 0+5x5 25x10
      - series: 'gen_ai_server_request_duration_seconds_count{k8s_pod_name="deserted", error_type="cancelled"}'
        values: 0x5 5x10
      # Its first step compiles kernels for five minutes.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="starting"}'
        values: 1x15
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="starting", phase="decode"}'
        values: _x5 1+100x10
      - series: 'inferometer_tokens_total{k8s_pod_name="starting", type="output"}'
        values: 0x4 1+100x10
      # Its exporter stops pushing, so the last samples linger.
      - series: 'inferometer_requests_in_flight{k8s_pod_name="unheard"}'
        values: 3x5
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="unheard", phase="decode"}'
        values: 0+100x5
      - series: 'inferometer_tokens_total{k8s_pod_name="unheard", type="output"}'
        values: 0+300x5
    promql_expr_test:
      - expr: group by (k8s_pod_name) (present_over_time(ALERTS{alertname="TokenGenerationStalled", alertstate="firing"}[20m]))
        eval_time: 15m
        exp_samples: []

  - name: steps that yield no token for ten minutes are a stall
    interval: 1m
    input_series:
      - series: 'inferometer_requests_in_flight{k8s_pod_name="spinning"}'
        values: 3x20
      - series: 'inferometer_step_duration_seconds_count{k8s_pod_name="spinning", phase="prefill"}'
        values: 0+100x20
      - series: 'inferometer_tokens_total{k8s_pod_name="spinning", type="output"}'
        values: 0+300x5 1500x15
    promql_expr_test:
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 13m
        exp_samples: []
      - expr: group by (k8s_pod_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{k8s_pod_name="spinning"}', value: 1 }

  - name: one failure of a hook warns for a day, or until its count is gone
    interval: 5m
    input_series:
      - series: 'inferometer_recorder_dropped_total{k8s_pod_name="later", reason="step_hook_failed"}'
        values: 0x1 1x300
      - series: 'inferometer_recorder_dropped_total{k8s_pod_name="at-start-up", reason="request_hook_failed"}'
        values: 1x300
      - series: 'inferometer_recorder_dropped_total{k8s_pod_name="restarted", reason="module_hook_failed"}'
        values: 0 1x2 0x300
      - series: 'inferometer_recorder_dropped_total{k8s_pod_name="healthy", reason="step_hook_failed"}'
        values: 0x300
      - series: 'inferometer_recorder_dropped_total{k8s_pod_name="another-reason", reason="unmatched_end"}'
        values: 0 1x300
    promql_expr_test:
      - expr: group by (k8s_pod_name) (ALERTS{alertname="InferometerHookFailed", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{k8s_pod_name="later"}', value: 1 }
          - { labels: '{k8s_pod_name="at-start-up"}', value: 1 }
          - { labels: '{k8s_pod_name="restarted"}', value: 1 }
      - expr: group by (k8s_pod_name) (ALERTS{alertname="InferometerHookFailed", alertstate="firing"})
        eval_time: 23h
        exp_samples:
          - { labels: '{k8s_pod_name="later"}', value: 1 }
          - { labels: '{k8s_pod_name="at-start-up"}', value: 1 }
      - expr: group by (k8s_pod_name) (ALERTS{alertname="InferometerHookFailed", alertstate="firing"})
        eval_time: 24h20m
        exp_samples: []

  - name: a module is named in place of the forward pass only when it explains most of its growth
    interval: 1m
    input_series:
      # Of 1,600 steps a minute, 100 are sampled. So 1 ms a step is a rise of 1.6 for a part of the
      # step, and of 0.1 for a module. Tokens are slower from 1h on.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="one-module"}'
        values: 0+100x59 6000+120x29
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="one-module"}'
        values: 0+5000x89
      - series: 'inferometer_breakdown_steps_total{service_name="one-module", clock="host", phase="decode", layer="step"}'
        values: 0+1600x89
      - series: 'inferometer_breakdown_steps_total{service_name="one-module", clock="host", phase="decode", layer="model"}'
        values: 0+100x89
      - series: 'inferometer_breakdown_op_seconds_total{service_name="one-module", op="forward", event_type="op", clock="host", phase="decode", layer="step"}'
        values: 0+24x59 1440+30.4x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="one-module", op="down_proj", event_type="module", clock="host", phase="decode", layer="model"}'
        values: 0+0.5x59 30+0.8x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="one-module", op="attn", event_type="module", clock="host", phase="decode", layer="model"}'
        values: 0+0.5x59 30+0.6x29
      - series: 'inferometer_op_duration_seconds_sum{service_name="one-module", op="llm_request", event_type="op", clock="host", phase="none"}'
        values: _x60 0+900x29
      - series: 'inferometer_op_duration_seconds_sum{service_name="one-module", op="Load model", event_type="op", clock="host", phase="none"}'
        values: _x60 0+900x29
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="all-modules"}'
        values: 0+100x59 6000+120x29
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="all-modules"}'
        values: 0+5000x89
      - series: 'inferometer_breakdown_steps_total{service_name="all-modules", clock="host", phase="decode", layer="step"}'
        values: 0+1600x89
      - series: 'inferometer_breakdown_steps_total{service_name="all-modules", clock="host", phase="decode", layer="model"}'
        values: 0+100x89
      - series: 'inferometer_breakdown_op_seconds_total{service_name="all-modules", op="forward", event_type="op", clock="host", phase="decode", layer="step"}'
        values: 0+24x59 1440+30.4x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="all-modules", op="down_proj", event_type="module", clock="host", phase="decode", layer="model"}'
        values: 0+0.5x59 30+0.65x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="all-modules", op="attn", event_type="module", clock="host", phase="decode", layer="model"}'
        values: 0+0.5x59 30+0.6x29
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="scheduler"}'
        values: 0+100x59 6000+120x29
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="scheduler"}'
        values: 0+5000x89
      - series: 'inferometer_breakdown_steps_total{service_name="scheduler", clock="host", phase="decode", layer="step"}'
        values: 0+1600x89
      - series: 'inferometer_breakdown_steps_total{service_name="scheduler", clock="host", phase="decode", layer="model"}'
        values: 0+100x89
      - series: 'inferometer_breakdown_op_seconds_total{service_name="scheduler", op="schedule", event_type="op", clock="host", phase="decode", layer="step"}'
        values: 0+1.6x59 96+6.4x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="scheduler", op="forward", event_type="op", clock="host", phase="decode", layer="step"}'
        values: 0+24x59 1440+27.2x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="scheduler", op="down_proj", event_type="module", clock="host", phase="decode", layer="model"}'
        values: 0+0.5x59 30+0.7x29
      # The model was compiled before, so nothing is known of how its modules changed.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="now-eager"}'
        values: 0+100x59 6000+120x29
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="now-eager"}'
        values: 0+5000x89
      - series: 'inferometer_breakdown_steps_total{service_name="now-eager", clock="host", phase="decode", layer="step"}'
        values: 0+1600x89
      - series: 'inferometer_breakdown_steps_total{service_name="now-eager", clock="host", phase="decode", layer="model"}'
        values: _x60 0+100x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="now-eager", op="forward", event_type="op", clock="host", phase="decode", layer="step"}'
        values: 0+24x59 1440+30.4x29
      - series: 'inferometer_breakdown_op_seconds_total{service_name="now-eager", op="down_proj", event_type="module", clock="host", phase="decode", layer="model"}'
        values: _x60 0+0.5x29
      # Spans alone hold nothing but requests and start-up work.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="spans"}'
        values: 0+100x59 6000+120x29
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="spans"}'
        values: 0+5000x89
      - series: 'inferometer_tokens_total{service_name="spans", type="output"}'
        values: 0+5000x89
      - series: 'gen_ai_server_request_duration_seconds_count{service_name="spans", gen_ai_provider_name="vllm"}'
        values: 0+50x89
      - series: 'inferometer_op_duration_seconds_sum{service_name="spans", op="Load model", event_type="op", clock="host", phase="none"}'
        values: 0+1x59 60+900x29
    promql_expr_test:
      - expr: max by (service_name, op) (round(1000 * inferometer:op_seconds:top_growth, 0.5))
        eval_time: 1h25m
        exp_samples:
          - { labels: '{service_name="one-module", op="down_proj"}', value: 3 }
          - { labels: '{service_name="all-modules", op="forward"}', value: 4 }
          - { labels: '{service_name="scheduler", op="schedule"}', value: 3 }
          - { labels: '{service_name="now-eager", op="forward"}', value: 4 }
