# TokenLatencyRegression on its first day. Each service is one scenario. Unless a comment says
# otherwise it makes 5,000 tokens a minute at 20 ms, so its sum rises by 100 a minute, and by 120
# when 20% slower.
rule_files: [../alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a slowdown of 20% after one hour fires within 25 minutes, lasts, and clears on recovery
    interval: 1m
    input_series:
      # Slow from 1h to 4h.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="plain"}'
        values: 0+100x59 6000+120x179 27600+100x19
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="plain"}'
        values: 0+5000x259
      # Noise of 5% either way on top.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="noisy"}'
        values: >-
          0+95x9 950+105x9 2000+95x9 2950+105x9 4000+95x9 4950+105x9 6000+114x9 7140+126x9 8400+114x9
          9540+126x9 10800+114x9 11940+126x9 13200+114x9 14340+126x9 15600+114x9 16740+126x9 18000+114x9
          19140+126x9 20400+114x9 21540+126x9 22800+114x9 23940+126x9 25200+114x9 26340+126x9 27600+95x9
          28550+105x9
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="noisy"}'
        values: 0+5000x259
      # It arrives over six minutes.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="gradual"}'
        values: 0+100x59 6000+105x1 6210+110x1 6430+115x1 6660+120x173 27540+100x19
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="gradual"}'
        values: 0+5000x259
      # Only time per output token, from two requests a minute.
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="spans"}'
        values: 0+0.04x59 2.4+0.048x179 11.04+0.04x19
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="spans"}'
        values: 0+2x259
      # Inter-token latency decides where there are both.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="both"}'
        values: 0+100x59 6000+120x179 27600+100x19
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="both"}'
        values: 0+5000x259
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="both"}'
        values: 0+1x259
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="both"}'
        values: 0+50x259
      # Two pods are replaced by a slower version, which is rolled back.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="rollout", gen_ai_request_model="llama", k8s_pod_name="a", service_version="1"}'
        values: 0+50x60 _x179 0+50x19
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="rollout", gen_ai_request_model="llama", k8s_pod_name="a", service_version="1"}'
        values: 0+2500x60 _x179 0+2500x19
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="rollout", gen_ai_request_model="llama", k8s_pod_name="b", service_version="1"}'
        values: 0+50x62
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="rollout", gen_ai_request_model="llama", k8s_pod_name="b", service_version="1"}'
        values: 0+2500x62
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="rollout", gen_ai_request_model="llama", k8s_pod_name="c", service_version="2"}'
        values: _x60 0+120x180
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="rollout", gen_ai_request_model="llama", k8s_pod_name="c", service_version="2"}'
        values: _x60 0+5000x180
      # It is down for ten minutes and comes back slower.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="after-gap"}'
        values: 0+100x49 _x10 0+120x179 21600+100x19
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="after-gap"}'
        values: 0+5000x49 _x10 0+5000x199
    promql_expr_test:
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples: []
      - expr: group by (service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 1h25m
        exp_samples:
          - { labels: '{service_name="plain"}', value: 1 }
          - { labels: '{service_name="noisy"}', value: 1 }
          - { labels: '{service_name="gradual"}', value: 1 }
          - { labels: '{service_name="spans"}', value: 1 }
          - { labels: '{service_name="both"}', value: 1 }
          - { labels: '{service_name="rollout"}', value: 1 }
          - { labels: '{service_name="after-gap"}', value: 1 }
      - expr: count_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[150m]) < 150
        eval_time: 4h
        exp_samples: []
      - expr: group by (service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - { labels: '{service_name="plain"}', value: 1 }
          - { labels: '{service_name="noisy"}', value: 1 }
          - { labels: '{service_name="gradual"}', value: 1 }
          - { labels: '{service_name="spans"}', value: 1 }
          - { labels: '{service_name="both"}', value: 1 }
          - { labels: '{service_name="rollout"}', value: 1 }
          - { labels: '{service_name="after-gap"}', value: 1 }
      - expr: group by (service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 4h15m
        exp_samples: []

  - name: nothing but a lasting slowdown fires
    interval: 1m
    input_series:
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="noisy"}'
        values: >-
          0+95x9 950+105x9 2000+95x9 2950+105x9 4000+95x9 4950+105x9 6000+95x9 6950+105x9 8000+95x9 8950+105x9
          10000+95x9 10950+105x9 12000+95x9 12950+105x9 14000+95x9 14950+105x9
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="noisy"}'
        values: 0+5000x159
      # Counters reset twice, and the first minutes after a start are slow.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="restarts"}'
        values: 0+100x59 _ 0+200x2 600+100x29 _x8 0+200x2 600+100x54
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="restarts"}'
        values: 0+5000x59 _ 0+5000x32 _x8 0+5000x57
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="idle-for-an-hour"}'
        values: 0+100x59 6000+0x59 6000+100x39
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="idle-for-an-hour"}'
        values: 0+5000x59 300000+0x59 300000+5000x39
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="faster"}'
        values: 0+100x59 6000+70x99
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="faster"}'
        values: 0+5000x159
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="briefly-faster"}'
        values: 0+100x59 6000+70x44 9150+100x54
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="briefly-faster"}'
        values: 0+5000x159
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="five-minute-spike"}'
        values: 0+100x59 6000+300x4 7500+100x94
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="five-minute-spike"}'
        values: 0+5000x159
      # One request in two minutes.
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="few-requests"}'
        values: 0+0.01x59 0.6+0.03x99
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="few-requests"}'
        values: 0+0.5x159
      # The same, with 10,000 tokens each.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="few-long-requests"}'
        values: 0+100x59 6000+300x99
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="few-long-requests"}'
        values: 0+5000x159
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="few-long-requests"}'
        values: 0+0.01x59 0.6+0.03x99
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="few-long-requests"}'
        values: 0+0.5x159
      # Traffic falls to a handful of slow requests.
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="stragglers"}'
        values: 0+1x59 60+0.03x99
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="stragglers"}'
        values: 0+50x59 3000+0.5x99
      # Only time per output token worsens, beside a steady inter-token latency.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="both"}'
        values: 0+100x159
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="both"}'
        values: 0+5000x159
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="both"}'
        values: 0+1x59 60+1.5x99
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="both"}'
        values: 0+50x159
      # A recorder is added, and inter-token latency is higher than time per output token was.
      - series: 'gen_ai_server_time_per_output_token_seconds_sum{service_name="new-signal"}'
        values: 0+1x159
      - series: 'gen_ai_server_time_per_output_token_seconds_count{service_name="new-signal"}'
        values: 0+50x159
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="new-signal"}'
        values: _x60 0+130x99
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="new-signal"}'
        values: _x60 0+5000x99
    promql_expr_test:
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[3h]))
        eval_time: 159m
        exp_samples: []

  - name: an op's growth is a mean over GPUs, whether one worker drives two or each has its own
    interval: 1m
    input_series:
      # Each GPU has 1,000 steps a minute. gemm gains 2 ms a step on both, and norm 5 ms on GPU 1.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="ranks"}'
        values: 0+100x59 6000+120x39
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="ranks"}'
        values: 0+5000x99
      - series: 'inferometer_step_duration_seconds_count{service_name="ranks", phase="decode"}'
        values: 0+2000x99
      - series: 'inferometer_breakdown_steps_total{service_name="ranks", clock="device", gpu="0", phase="decode", layer="step"}'
        values: 0+1000x99
      - series: 'inferometer_breakdown_op_seconds_total{service_name="ranks", op="gemm", clock="device", gpu="0", phase="decode", layer="step"}'
        values: 0+10x59 600+12x39
      - series: 'inferometer_breakdown_op_seconds_total{service_name="ranks", op="norm", clock="device", gpu="0", phase="decode", layer="step"}'
        values: 0+1x99
      - series: 'inferometer_breakdown_steps_total{service_name="ranks", clock="device", gpu="1", phase="decode", layer="step"}'
        values: 0+1000x99
      - series: 'inferometer_breakdown_op_seconds_total{service_name="ranks", op="gemm", clock="device", gpu="1", phase="decode", layer="step"}'
        values: 0+10x59 600+12x39
      - series: 'inferometer_breakdown_op_seconds_total{service_name="ranks", op="norm", clock="device", gpu="1", phase="decode", layer="step"}'
        values: 0+1x59 60+6x39
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="one"}'
        values: 0+100x59 6000+120x39
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="one"}'
        values: 0+5000x99
      - series: 'inferometer_step_duration_seconds_count{service_name="one", phase="decode"}'
        values: 0+1000x99
      - series: 'inferometer_breakdown_steps_total{service_name="one", clock="device", gpu="0", phase="decode", layer="step"}'
        values: 0+1000x99
      - series: 'inferometer_breakdown_op_seconds_total{service_name="one", op="gemm", clock="device", gpu="0", phase="decode", layer="step"}'
        values: 0+10x59 600+12x39
      - series: 'inferometer_breakdown_op_seconds_total{service_name="one", op="norm", clock="device", gpu="0", phase="decode", layer="step"}'
        values: 0+1x99
      - series: 'inferometer_breakdown_steps_total{service_name="one", clock="device", gpu="1", phase="decode", layer="step"}'
        values: 0+1000x99
      - series: 'inferometer_breakdown_op_seconds_total{service_name="one", op="gemm", clock="device", gpu="1", phase="decode", layer="step"}'
        values: 0+10x59 600+12x39
      - series: 'inferometer_breakdown_op_seconds_total{service_name="one", op="norm", clock="device", gpu="1", phase="decode", layer="step"}'
        values: 0+1x59 60+6x39
    promql_expr_test:
      - expr: round(1000 * inferometer:op_seconds:top_growth, 0.5)
        eval_time: 1h25m
        exp_samples:
          - { labels: '{service_name="ranks", op="norm", clock="device", per="step"}', value: 2.5 }
          - { labels: '{service_name="one", op="norm", clock="device", per="step"}', value: 2.5 }

  - name: an op that runs both on a GPU and on none counts with both times, in one series
    interval: 1m
    input_series:
      - series: 'inferometer_step_duration_seconds_count{service_name="ranks", phase="decode"}'
        values: 0+2000x10
      - series: 'inferometer_breakdown_steps_total{service_name="ranks", clock="host", phase="decode", layer="step"}'
        values: 0+2000x10
      - series: 'inferometer_breakdown_op_seconds_total{service_name="ranks", op="sample", clock="host", gpu="0", phase="decode", layer="step"}'
        values: 0+1x10
      - series: 'inferometer_breakdown_op_seconds_total{service_name="ranks", op="sample", clock="host", gpu="none", phase="decode", layer="step"}'
        values: 0+10x10
    promql_expr_test:
      - expr: round(1000 * inferometer:op_seconds:per_step5m, 0.5)
        eval_time: 10m
        exp_samples:
          - { labels: '{service_name="ranks", op="sample", clock="host", per="step"}', value: 5.5 }

  - name: pods add up, and only a service without steps has its ops measured per token
    interval: 1m
    input_series:
      - series: 'inferometer_step_duration_seconds_count{service_name="steps", phase="decode"}'
        values: 0+4000x10
      - series: 'inferometer_tokens_total{service_name="steps", type="output"}'
        values: 0+5000x10
      - series: 'inferometer_op_self_seconds_total{service_name="steps", op="gemm", clock="host", phase="decode"}'
        values: 0+12x10
      - series: 'inferometer_breakdown_steps_total{service_name="steps", k8s_pod_name="a", clock="host", phase="decode", layer="step"}'
        values: 0+1000x10
      - series: 'inferometer_breakdown_op_seconds_total{service_name="steps", k8s_pod_name="a", op="gemm", clock="host", phase="decode", layer="step"}'
        values: 0+6x10
      - series: 'inferometer_breakdown_steps_total{service_name="steps", k8s_pod_name="b", clock="host", phase="mixed", layer="step"}'
        values: 0+3000x10
      - series: 'inferometer_breakdown_op_seconds_total{service_name="steps", k8s_pod_name="b", op="gemm", clock="host", phase="mixed", layer="step"}'
        values: 0+6x10
      # An op counts with its self time if it has one, and otherwise with its total.
      - series: 'inferometer_tokens_total{service_name="spans", type="output"}'
        values: 0+5000x10
      - series: 'inferometer_op_self_seconds_total{service_name="spans", op="gemm", clock="host", phase="none"}'
        values: 0+10x10
      - series: 'inferometer_op_duration_seconds_sum{service_name="spans", op="gemm", clock="host", phase="none"}'
        values: 0+50x10
      - series: 'inferometer_op_duration_seconds_sum{service_name="spans", op="fetch", clock="host", phase="none"}'
        values: 0+5x10
      - series: 'inferometer_op_duration_seconds_sum{service_name="spans", op="decode Req", clock="host", phase="none"}'
        values: 0+900x10
    promql_expr_test:
      - expr: round(1000 * inferometer:op_seconds:per_step5m, 0.5)
        eval_time: 10m
        exp_samples:
          - { labels: '{service_name="steps", op="gemm", clock="host", per="step"}', value: 3 }
          - { labels: '{service_name="spans", op="gemm", clock="host", per="token"}', value: 2 }
          - { labels: '{service_name="spans", op="fetch", clock="host", per="token"}', value: 1 }

  - name: the page names the op that grew most, and stays the same alert when that changes
    interval: 1m
    external_url: https://metrics.example/prometheus
    input_series:
      # At 1,000 steps a minute, a rise of 1 a minute is 1 ms a step. The host waits for the kernels, and so
      # grows most. From 2h on, gemm has grown more than attention.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="gpu"}'
        values: 0+100x59 6000+120x109
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="gpu"}'
        values: 0+5000x169
      - series: 'inferometer_breakdown_steps_total{service_name="gpu", clock="device", phase="decode", layer="step"}'
        values: 0+1000x169
      - series: 'inferometer_breakdown_steps_total{service_name="gpu", clock="host", phase="decode", layer="step"}'
        values: 0+1000x169
      - series: 'inferometer_breakdown_op_seconds_total{service_name="gpu", op="attention", event_type="kernel", clock="device", phase="decode", layer="step"}'
        values: 0+5x59 300+8x109
      - series: 'inferometer_breakdown_op_seconds_total{service_name="gpu", op="gemm", event_type="kernel", clock="device", phase="decode", layer="step"}'
        values: 0+10x59 600+11x59 1260+14x49
      - series: 'inferometer_breakdown_op_seconds_total{service_name="gpu", op="cudaStreamSynchronize", event_type="sync", clock="host", phase="decode", layer="step"}'
        values: 0+15x59 900+19x59 2040+22x49
      - series: 'inferometer_op_self_seconds_total{service_name="gpu", op="prompt", event_type="kernel", clock="device", phase="prefill"}'
        values: 0+10x59 600+30x109
      # The device hardly changes, and a new op appears on the host. Names hold quotes and braces.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="a\"} or {{ .x }}''$(b)"}'
        values: 0+100x59 6000+120x109
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="a\"} or {{ .x }}''$(b)"}'
        values: 0+5000x169
      - series: 'inferometer_breakdown_steps_total{service_name="a\"} or {{ .x }}''$(b)", clock="device", phase="decode", layer="step"}'
        values: 0+1000x169
      - series: 'inferometer_breakdown_steps_total{service_name="a\"} or {{ .x }}''$(b)", clock="host", phase="decode", layer="step"}'
        values: 0+1000x169
      - series: 'inferometer_breakdown_op_seconds_total{service_name="a\"} or {{ .x }}''$(b)", op="gemm", event_type="kernel", clock="device", phase="decode", layer="step"}'
        values: 0+10x59 600+10.1x109
      - series: 'inferometer_breakdown_op_seconds_total{service_name="a\"} or {{ .x }}''$(b)", op="{{ $x }} %s \"y\"", event_type="op", clock="host", phase="decode", layer="step"}'
        values: _x60 0+4x109
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="no-ops", gen_ai_request_model="llama"}'
        values: 0+100x59 6000+120x109
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="no-ops", gen_ai_request_model="llama"}'
        values: 0+5000x169
    # The mean of five minutes is 11% up at 1h3m. So the baseline ends ten minutes before 1h2m, and stays.
    alert_rule_test:
      - alertname: TokenLatencyRegression
        eval_time: 1h25m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: gpu }
            exp_annotations:
              summary: >-
                Tokens of gpu take 20% longer than usual. The op that grew most is attention (device time), by
                3ms a step.
              description: >-
                To see more, run: inferometer explain --prometheus='https://metrics.example/prometheus'
                --service='gpu' --model=''
                --window=5m --current-end=5100 --base-window=30m --base-end=3120
              runbook_url: docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, service_name: 'a"} or {{ .x }}''$(b)' }
            exp_annotations:
              summary: >-
                Tokens of a"} or {{ .x }}'$(b) take 20% longer than usual. The op that grew most is {{ $x }} %s "y"
                (host time), by 4ms a step.
              description: >-
                To see more, run: inferometer explain --prometheus='https://metrics.example/prometheus'
                --service='a"} or {{ .x }}'\''$(b)' --model=''
                --window=5m --current-end=5100 --base-window=30m --base-end=3120
              runbook_url: docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, service_name: no-ops, gen_ai_request_model: llama }
            exp_annotations:
              summary: >-
                Tokens of no-ops (llama) take 20% longer than usual.
              description: >-
                To see more, run: inferometer explain --prometheus='https://metrics.example/prometheus'
                --service='no-ops' --model='llama'
                --window=5m --current-end=5100 --base-window=30m --base-end=3120
              runbook_url: docs/alerts.md#tokenlatencyregression
      - alertname: TokenLatencyRegression
        eval_time: 2h10m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: gpu }
            exp_annotations:
              summary: >-
                Tokens of gpu take 20% longer than usual. The op that grew most is gemm (device time), by 4ms
                a step.
              description: >-
                To see more, run: inferometer explain --prometheus='https://metrics.example/prometheus'
                --service='gpu' --model=''
                --window=5m --current-end=7800 --base-window=30m --base-end=3120
              runbook_url: docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, service_name: 'a"} or {{ .x }}''$(b)' }
            exp_annotations:
              summary: >-
                Tokens of a"} or {{ .x }}'$(b) take 20% longer than usual. The op that grew most is {{ $x }} %s "y"
                (host time), by 4ms a step.
              description: >-
                To see more, run: inferometer explain --prometheus='https://metrics.example/prometheus'
                --service='a"} or {{ .x }}'\''$(b)' --model=''
                --window=5m --current-end=7800 --base-window=30m --base-end=3120
              runbook_url: docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, service_name: no-ops, gen_ai_request_model: llama }
            exp_annotations:
              summary: >-
                Tokens of no-ops (llama) take 20% longer than usual.
              description: >-
                To see more, run: inferometer explain --prometheus='https://metrics.example/prometheus'
                --service='no-ops' --model='llama'
                --window=5m --current-end=7800 --base-window=30m --base-end=3120
              runbook_url: docs/alerts.md#tokenlatencyregression

  - name: a ruler that does not know its address leaves it to the reader
    interval: 1m
    input_series:
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="chat"}'
        values: 0+100x59 6000+120x29
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="chat"}'
        values: 0+5000x89
    alert_rule_test:
      - alertname: TokenLatencyRegression
        eval_time: 1h25m
        exp_alerts:
          - exp_labels: { severity: critical, service_name: chat }
            exp_annotations:
              summary: Tokens of chat take 20% longer than usual.
              description: >-
                To see more, run: inferometer explain --prometheus="$PROMETHEUS_URL" --service='chat' --model=''
                --window=5m --current-end=5100 --base-window=30m --base-end=3120
              runbook_url: docs/alerts.md#tokenlatencyregression
