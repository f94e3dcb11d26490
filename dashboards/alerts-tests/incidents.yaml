# The alerts on the exporter's incidents.
rule_files: [../alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a slowdown of 10% pages at once and only once, and clears after its incident
    interval: 1m
    input_series:
      # Each is open from 2m to 10m.
      - series: 'inferometer_incident_open{service_name="plain", kind="slower"}'
        values: 0 0 1x7 0x15
      - series: 'inferometer_incident_change_ratio{service_name="plain", kind="slower", signal="step", cause="unknown"}'
        values: _x2 0.12x7 stale
      - series: 'inferometer_incident_open{service_name="new-cause", kind="slower"}'
        values: 0 0 1x7 0x15
      - series: 'inferometer_incident_change_ratio{service_name="new-cause", kind="slower", signal="step", cause="unknown"}'
        values: _x2 0.2x2 stale
      - series: 'inferometer_incident_change_ratio{service_name="new-cause", kind="slower", signal="token_latency", cause="op", op="gemm"}'
        values: _x5 0.2x4 stale
      - series: 'inferometer_incident_open{service_name="new-pod", k8s_pod_name="a", kind="slower"}'
        values: 0 0 1x2 stale
      - series: 'inferometer_incident_change_ratio{service_name="new-pod", k8s_pod_name="a", kind="slower", signal="step", cause="cpu"}'
        values: _x2 0.2x2 stale
      - series: 'inferometer_incident_open{service_name="new-pod", k8s_pod_name="b", kind="slower"}'
        values: _x6 0 0 1 1 0x15
      - series: 'inferometer_incident_change_ratio{service_name="new-pod", k8s_pod_name="b", kind="slower", signal="step", cause="cpu"}'
        values: _x8 0.2x1 stale
      - series: 'inferometer_incident_open{service_name="hovering", kind="slower"}'
        values: 0 0 1x7 0x15
      - series: 'inferometer_incident_change_ratio{service_name="hovering", kind="slower", signal="step", cause="cpu"}'
        values: _x2 0.11 0.08x6 stale
      # No marker ends its change, and an incident of first tokens keeps the kind open.
      - series: 'inferometer_incident_open{service_name="pushed", kind="slower"}'
        values: 0 0 1x23
      - series: 'inferometer_incident_change_ratio{service_name="pushed", kind="slower", signal="step", cause="cpu"}'
        values: _x2 0.2x7
      - series: 'inferometer_incident_change_ratio{service_name="pushed", kind="slower", signal="time_to_first_token", cause="prefill"}'
        values: _x2 0.2x23
      # These never page.
      - series: 'inferometer_incident_open{service_name="small", kind="slower"}'
        values: 1x25
      - series: 'inferometer_incident_change_ratio{service_name="small", kind="slower", signal="step", cause="cpu"}'
        values: 0.09x25
      - series: 'inferometer_incident_open{service_name="plain", k8s_namespace_name="small", kind="slower"}'
        values: 1x25
      - series: 'inferometer_incident_change_ratio{service_name="plain", k8s_namespace_name="small", kind="slower", signal="step", cause="cpu"}'
        values: 0.08x25
      - series: 'inferometer_incident_open{service_name="busy", kind="load"}'
        values: 1x25
      - series: 'inferometer_incident_change_ratio{service_name="busy", kind="load", signal="token_latency", cause="batch_size"}'
        values: 1.5x25
    promql_expr_test:
      - expr: count by (k8s_namespace_name, service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (k8s_namespace_name, service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{service_name="plain"}', value: 1 }
          - { labels: '{service_name="new-cause"}', value: 1 }
          - { labels: '{service_name="new-pod"}', value: 1 }
          - { labels: '{service_name="hovering"}', value: 1 }
          - { labels: '{service_name="pushed"}', value: 1 }
      # One series for each service, which fires from 2m to 14m without a gap.
      - expr: sum by (k8s_namespace_name, service_name) (count_over_time(ALERTS{alertname="TokenLatencyRegression"}[25m]))
        eval_time: 25m
        exp_samples:
          - { labels: '{service_name="plain"}', value: 13 }
          - { labels: '{service_name="new-cause"}', value: 13 }
          - { labels: '{service_name="new-pod"}', value: 13 }
          - { labels: '{service_name="hovering"}', value: 13 }
          - { labels: '{service_name="pushed"}', value: 13 }
      - expr: count by (k8s_namespace_name, service_name) (present_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples:
          - { labels: '{service_name="plain"}', value: 1 }
          - { labels: '{service_name="new-cause"}', value: 1 }
          - { labels: '{service_name="new-pod"}', value: 1 }
          - { labels: '{service_name="hovering"}', value: 1 }
          - { labels: '{service_name="pushed"}', value: 1 }
      - expr: count by (service_name) (present_over_time(ALERTS{alertname="TimeToFirstTokenRegression", alertstate="firing"}[25m]))
        eval_time: 25m
        exp_samples:
          - { labels: '{service_name="pushed"}', value: 1 }

  - name: the page gives the size, the cause and the incident of the worst replica
    interval: 1m
    input_series:
      - series: 'inferometer_incident_open{service_name="chat", gen_ai_request_model="llama", k8s_namespace_name="prod", service_version="0.33", k8s_pod_name="chat-0", instance="10.0.0.7:9464", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="chat", gen_ai_request_model="llama", k8s_namespace_name="prod", service_version="0.33", k8s_pod_name="chat-0", instance="10.0.0.7:9464", kind="slower", signal="step", cause="module", op="down_proj", previous_version="0.32"}'
        values: 0.1432x1
      - series: 'inferometer_incident_id{service_name="chat", gen_ai_request_model="llama", k8s_namespace_name="prod", service_version="0.33", k8s_pod_name="chat-0", instance="10.0.0.7:9464", kind="slower", signal="step"}'
        values: 999999999999x1
      - series: 'inferometer_incident_open{service_name="chat", gen_ai_request_model="llama", k8s_namespace_name="prod", service_version="0.33", k8s_pod_name="chat-1", instance="10.0.0.8:9464", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="chat", gen_ai_request_model="llama", k8s_namespace_name="prod", service_version="0.33", k8s_pod_name="chat-1", instance="10.0.0.8:9464", kind="slower", signal="step", cause="cpu"}'
        values: 0.11x1
      - series: 'inferometer_incident_id{service_name="chat", gen_ai_request_model="llama", k8s_namespace_name="prod", service_version="0.33", k8s_pod_name="chat-1", instance="10.0.0.8:9464", kind="slower", signal="step"}'
        values: 2x1
      - series: 'inferometer_incident_open{service_name="chat", gen_ai_request_model="llama", instance="node-a", exporter_url="https://10.0.0.9:9464", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="chat", gen_ai_request_model="llama", instance="node-a", exporter_url="https://10.0.0.9:9464", kind="slower", signal="step", cause="throttling", gpu="2"}'
        values: 0.3x1
      - series: 'inferometer_incident_id{service_name="chat", gen_ai_request_model="llama", instance="node-a", exporter_url="https://10.0.0.9:9464", kind="slower", signal="step"}'
        values: 3x1
      - series: 'inferometer_incident_open{service_name="pushed", service_instance_id="node-b", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="pushed", service_instance_id="node-b", kind="slower", signal="step", cause="gpu", gpu="3"}'
        values: 2.5x1
      - series: 'inferometer_incident_id{service_name="pushed", service_instance_id="node-b", kind="slower", signal="step"}'
        values: 4x1
      - series: 'inferometer_incident_open{service_name="a\"} or {{ .x }}''$(b)", instance="it''s $(c):9464", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="a\"} or {{ .x }}''$(b)", instance="it''s $(c):9464", kind="slower", signal="step", cause="op", op="{{ $x }} %s \"y\"", gpu="0"}'
        values: 0.2x1
      - series: 'inferometer_incident_id{service_name="a\"} or {{ .x }}''$(b)", instance="it''s $(c):9464", kind="slower", signal="step"}'
        values: 5x1
      - series: 'inferometer_incident_open{service_name="cpu", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="cpu", kind="slower", signal="token_latency", cause="cpu"}'
        values: 0.2x1
      - series: 'inferometer_incident_open{service_name="pauses", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="pauses", kind="slower", signal="token_latency", cause="pauses"}'
        values: 0.2x1
      - series: 'inferometer_incident_open{service_name="outside_steps", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="outside_steps", kind="slower", signal="token_latency", cause="outside_steps"}'
        values: 0.2x1
      - series: 'inferometer_incident_open{service_name="unknown", kind="slower"}'
        values: 1x1
      - series: 'inferometer_incident_change_ratio{service_name="unknown", kind="slower", signal="token_latency", cause="unknown"}'
        values: 0.2x1
    alert_rule_test:
      - alertname: TokenLatencyRegression
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: critical, kind: slower, latency: token, k8s_namespace_name: prod, service_name: chat, gen_ai_request_model: llama }
            exp_annotations:
              summary: Tokens of chat (llama) in prod take 14% longer at the same load on chat-0, since version 0.33 replaced 0.32. Most of the added time is in down_proj.
              description: "To see more, run: inferometer incidents '10.0.0.7:9464' --id 999999999999"
              incident_url: http://10.0.0.7:9464/incidents/999999999999
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, kind: slower, latency: token, service_name: chat, gen_ai_request_model: llama }
            exp_annotations:
              summary: Tokens of chat (llama) take 30% longer at the same load on node-a. GPU 2 is throttled.
              description: "To see more, run: inferometer incidents 'https://10.0.0.9:9464' --id 3"
              incident_url: https://10.0.0.9:9464/incidents/3
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, kind: slower, latency: token, service_name: pushed }
            exp_annotations:
              summary: Tokens of pushed take 250% longer at the same load on node-b. GPU 3 is slower than the others.
              description: "To see more, run this on node-b: inferometer incidents localhost:9464 --id 4"
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, kind: slower, latency: token, service_name: 'a"} or {{ .x }}''$(b)' }
            exp_annotations:
              summary: >-
                Tokens of a"} or {{ .x }}'$(b) take 20% longer at the same load on it's $(c):9464.
                Most of the added time is in {{ $x }} %s "y" on GPU 0.
              description: >-
                To see more, run: inferometer incidents 'it'\''s $(c):9464' --id 5
              incident_url: http://it's $(c):9464/incidents/5
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, kind: slower, latency: token, service_name: cpu }
            exp_annotations:
              summary: Tokens of cpu take 20% longer at the same load. The engine is short of CPU.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, kind: slower, latency: token, service_name: pauses }
            exp_annotations:
              summary: Tokens of pauses take 20% longer at the same load. Most steps are as fast as before, and a few pause.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, kind: slower, latency: token, service_name: outside_steps }
            exp_annotations:
              summary: Tokens of outside_steps take 20% longer at the same load. The added time is outside the engine's steps.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression
          - exp_labels: { severity: critical, kind: slower, latency: token, service_name: unknown }
            exp_annotations:
              summary: Tokens of unknown take 20% longer at the same load. No single cause stands out.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#tokenlatencyregression

  - name: a small slowdown warns after an hour, unless it has paged
    interval: 1m
    input_series:
      - series: 'inferometer_incident_open{service_name="creeping", kind="slower"}'
        values: 1x61
      - series: 'inferometer_incident_change_ratio{service_name="creeping", kind="slower", signal="step", cause="unknown"}'
        values: 0.06x61
      - series: 'inferometer_incident_open{service_name="paged", kind="slower"}'
        values: 1x61
      - series: 'inferometer_incident_change_ratio{service_name="paged", kind="slower", signal="step", cause="unknown"}'
        values: 0.2x61
      - series: 'inferometer_incident_open{service_name="brief", kind="slower"}'
        values: 1x30 0x30
      - series: 'inferometer_incident_change_ratio{service_name="brief", kind="slower", signal="step", cause="unknown"}'
        values: 0.06x30 stale
    promql_expr_test:
      - expr: count by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyDrift", alertstate="firing"}[2h]))
        eval_time: 61m
        exp_samples:
          - { labels: '{service_name="creeping"}', value: 1 }

  - name: load, waste and slower prefill warn with what to do, and a new cause does not restart the wait
    interval: 1m
    input_series:
      - series: 'inferometer_incident_open{service_name="batch_size", instance="a:9464", kind="load"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="batch_size", instance="a:9464", kind="load", signal="token_latency", cause="prefills"}'
        values: 0.6x4 stale
      - series: 'inferometer_incident_id{service_name="batch_size", instance="a:9464", kind="load", signal="token_latency"}'
        values: 7x10
      - series: 'inferometer_incident_change_ratio{service_name="batch_size", instance="a:9464", kind="load", signal="token_latency", cause="batch_size"}'
        values: _x5 0.6x5
      - series: 'inferometer_incident_open{service_name="context_length", kind="load"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="context_length", kind="load", signal="token_latency", cause="context_length"}'
        values: 0.6x10
      - series: 'inferometer_incident_open{service_name="prefills", kind="load"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="prefills", kind="load", signal="token_latency", cause="prefills"}'
        values: 0.6x10
      - series: 'inferometer_incident_open{service_name="queue", kind="load"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="queue", kind="load", signal="time_to_first_token", cause="queue"}'
        values: 0.6x10
      - series: 'inferometer_incident_open{service_name="prompt_length", kind="load"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="prompt_length", kind="load", signal="time_to_first_token", cause="prompt_length"}'
        values: 0.6x10
      - series: 'inferometer_incident_open{service_name="preemption", kind="waste"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="preemption", kind="waste", signal="token_latency", cause="preemption"}'
        values: 0.15x10
      - series: 'inferometer_incident_open{service_name="cache_misses", kind="waste"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="cache_misses", kind="waste", signal="time_to_first_token", cause="cache_misses"}'
        values: 0.15x10
      - series: 'inferometer_incident_open{service_name="accepted_drafts", kind="waste"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="accepted_drafts", kind="waste", signal="token_latency", cause="accepted_drafts"}'
        values: 0.15x10
      - series: 'inferometer_incident_open{service_name="a-little-busier", kind="load"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="a-little-busier", kind="load", signal="token_latency", cause="batch_size"}'
        values: 0.15x10
      - series: 'inferometer_incident_open{service_name="burst", kind="load"}'
        values: 0x4 1x5
      - series: 'inferometer_incident_change_ratio{service_name="burst", kind="load", signal="token_latency", cause="batch_size"}'
        values: _x5 2x5
      - series: 'inferometer_incident_open{service_name="prefill", kind="slower"}'
        values: 1x10
      - series: 'inferometer_incident_change_ratio{service_name="prefill", kind="slower", signal="time_to_first_token", cause="prefill"}'
        values: 0.3x10
    alert_rule_test:
      - alertname: LatencyRaisedByLoad
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, kind: load, latency: token, service_name: batch_size }
            exp_annotations:
              summary: Tokens of batch_size take 60% longer on a:9464 because batches are larger. Add replicas, or cap the sequences in a batch.
              description: "To see more, run: inferometer incidents 'a:9464' --id 7"
              incident_url: http://a:9464/incidents/7
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbyload
          - exp_labels: { severity: warning, kind: load, latency: token, service_name: context_length }
            exp_annotations:
              summary: Tokens of context_length take 60% longer because contexts are longer. Add replicas, or limit the length of contexts.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbyload
          - exp_labels: { severity: warning, kind: load, latency: token, service_name: prefills }
            exp_annotations:
              summary: Tokens of prefills take 60% longer because more prefills share their steps. Cap the prefill tokens in a step, or add replicas.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbyload
          - exp_labels: { severity: warning, kind: load, latency: first_token, service_name: queue }
            exp_annotations:
              summary: First tokens of queue take 60% longer because requests wait in the queue. Add replicas, or shed load.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbyload
          - exp_labels: { severity: warning, kind: load, latency: first_token, service_name: prompt_length }
            exp_annotations:
              summary: First tokens of prompt_length take 60% longer because prompts are longer. Find the client that sends them, or add replicas.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbyload
      - alertname: LatencyRaisedByWaste
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, kind: waste, latency: token, service_name: preemption }
            exp_annotations:
              summary: Tokens of preemption lose 15% of their usual time because requests are preempted. Give the KV cache more memory, or cap the sequences in a batch.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbywaste
          - exp_labels: { severity: warning, kind: waste, latency: first_token, service_name: cache_misses }
            exp_annotations:
              summary: First tokens of cache_misses lose 15% of their usual time because the prefix cache hits less. Check the routing, and whether the start of prompts changed.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbywaste
          - exp_labels: { severity: warning, kind: waste, latency: token, service_name: accepted_drafts }
            exp_annotations:
              summary: Tokens of accepted_drafts lose 15% of their usual time because fewer drafts are accepted. Check the draft model, or draft fewer tokens.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#latencyraisedbywaste
      - alertname: TimeToFirstTokenRegression
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, kind: slower, latency: first_token, service_name: prefill }
            exp_annotations:
              summary: First tokens of prefill take 30% longer at the same load. Prefill is slower.
              description: ""
              incident_url: ""
              runbook_url: http://localhost:9464/docs/alerts.md#timetofirsttokenregression
    promql_expr_test:
      - expr: ALERTS{severity="critical"}
        eval_time: 10m
        exp_samples: []

  - name: a stall pages after two minutes, for its own pod, and a short one does not
    interval: 15s
    input_series:
      # Frozen from 1m to 5m, so its incident opens at 1m30s.
      - series: 'inferometer_incident_open{service_name="api", k8s_namespace_name="prod", k8s_pod_name="api-0", instance="a:9464", kind="stalled"}'
        values: 0x5 1x13 0x15
      - series: 'inferometer_incident_id{service_name="api", k8s_namespace_name="prod", k8s_pod_name="api-0", instance="a:9464", kind="stalled", signal="progress"}'
        values: _x6 8x13 stale
      - series: 'inferometer_incident_open{service_name="api", k8s_namespace_name="prod", k8s_pod_name="api-1", instance="a:9464", kind="stalled"}'
        values: 0x36
      # Frozen for 75 s.
      - series: 'inferometer_incident_open{service_name="api", k8s_namespace_name="test", k8s_pod_name="api-0", instance="a:9464", kind="stalled"}'
        values: 0x5 1x2 0x27
    alert_rule_test:
      - alertname: TokenGenerationStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, k8s_namespace_name: prod, service_name: api, k8s_pod_name: api-0, instance: "a:9464" }
            exp_annotations:
              summary: api in prod has requests and makes no tokens on api-0.
              description: "To see more, run: inferometer incidents 'a:9464' --id 8"
              incident_url: http://a:9464/incidents/8
              runbook_url: http://localhost:9464/docs/alerts.md#tokengenerationstalled
    promql_expr_test:
      - expr: count by (service_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (service_name) (ALERTS{alertname="TokenGenerationStalled", alertstate="firing"})
        eval_time: 8m
        exp_samples: []
