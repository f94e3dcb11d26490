# The comparisons across nodes. A healthy step takes 20 ms with 8 tokens, 30 ms with 32, and 60 ms with 128.
rule_files: [../alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a replica is compared with its siblings at equal load
    interval: 1m
    input_series:
      # The steps of b take 60 s a minute, and would take 50 on a.
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="a", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="a", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="a", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: 0+100x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="a", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: 0+3x15
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="b", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="b", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+30x15
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="b", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="b", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: 0+30x15
      # A class that only b has does not count.
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="b", hardware="2x NVIDIA H100", phase="decode", tokens="128", context="1024"}'
        values: 0+10x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="b", hardware="2x NVIDIA H100", phase="decode", tokens="128", context="1024"}'
        values: 0+9x15
      # The mean step of b is over twice as long, from load alone.
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+2000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+40x15
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="a", phase="decode", tokens="128", context="1024"}'
        values: 0+100x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="a", phase="decode", tokens="128", context="1024"}'
        values: 0+6x15
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+100x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+2x15
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="b", phase="decode", tokens="128", context="1024"}'
        values: 0+900x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="b", phase="decode", tokens="128", context="1024"}'
        values: 0+54x15
      - series: 'inferometer_load_class_steps_total{service_name="no-shared-load", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="no-shared-load", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="no-shared-load", k8s_pod_name="b", phase="decode", tokens="128", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="no-shared-load", k8s_pod_name="b", phase="decode", tokens="128", context="1024"}'
        values: 0+60x15
      - series: 'inferometer_load_class_steps_total{service_name="longer-contexts", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="longer-contexts", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="longer-contexts", k8s_pod_name="b", context="32768", phase="decode", tokens="8"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="longer-contexts", k8s_pod_name="b", context="32768", phase="decode", tokens="8"}'
        values: 0+40x15
      - series: 'inferometer_load_class_steps_total{service_name="little-shared-load", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="little-shared-load", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="little-shared-load", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+100x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="little-shared-load", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+3x15
      - series: 'inferometer_load_class_steps_total{service_name="little-shared-load", k8s_pod_name="b", phase="decode", tokens="128", context="1024"}'
        values: 0+900x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="little-shared-load", k8s_pod_name="b", phase="decode", tokens="128", context="1024"}'
        values: 0+54x15
      - series: 'inferometer_load_class_steps_total{service_name="few-steps", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="few-steps", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="few-steps", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+30x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="few-steps", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+0.9x15
      - series: 'inferometer_load_class_steps_total{service_name="a-little-slower", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="a-little-slower", k8s_pod_name="a", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="a-little-slower", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="a-little-slower", k8s_pod_name="b", phase="decode", tokens="8", context="1024"}'
        values: 0+21x15
      - series: 'inferometer_load_class_steps_total{service_name="other-hardware", k8s_pod_name="a", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-hardware", k8s_pod_name="a", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="other-hardware", k8s_pod_name="b", hardware="2x NVIDIA A100", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-hardware", k8s_pod_name="b", hardware="2x NVIDIA A100", phase="decode", tokens="8", context="1024"}'
        values: 0+30x15
      - series: 'inferometer_load_class_steps_total{service_name="other-namespace", k8s_pod_name="a", k8s_namespace_name="prod", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-namespace", k8s_pod_name="a", k8s_namespace_name="prod", phase="decode", tokens="8", context="1024"}'
        values: 0+20x15
      - series: 'inferometer_load_class_steps_total{service_name="other-namespace", k8s_pod_name="b", k8s_namespace_name="test", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x15
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-namespace", k8s_pod_name="b", k8s_namespace_name="test", phase="decode", tokens="8", context="1024"}'
        values: 0+30x15
    alert_rule_test:
      - alertname: ReplicaSlower
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: slow, k8s_pod_name: b, hardware: 2x NVIDIA H100 }
            exp_annotations:
              summary: Steps of slow take 20% longer on b than on the other replicas, at the same load on 2x NVIDIA H100.
              runbook_url: http://localhost:9464/docs/alerts.md#replicaslower

  - name: a new version is compared with the old at equal load, beside it or after it
    interval: 1m
    input_series:
      # The steps of b take 60 s a minute, and would take 50 on a.
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="a", service_version="9", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="a", service_version="9", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="a", service_version="9", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: 0+100x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="a", service_version="9", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: 0+3x30
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+30x18
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA H100", phase="decode", tokens="32", context="1024"}'
        values: _x12 0+30x18
      - series: 'inferometer_load_class_steps_total{service_name="slow", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA H100", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+10x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="slow", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA H100", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+9x18
      # The mean step of b is over twice as long, from load alone.
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+2000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+40x30
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="a", service_version="9", phase="decode", tokens="128", context="1024"}'
        values: 0+100x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="a", service_version="9", phase="decode", tokens="128", context="1024"}'
        values: 0+6x30
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+100x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+2x18
      - series: 'inferometer_load_class_steps_total{service_name="busier", k8s_pod_name="b", service_version="10", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+900x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="busier", k8s_pod_name="b", service_version="10", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+54x18
      - series: 'inferometer_load_class_steps_total{service_name="no-shared-load", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="no-shared-load", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="no-shared-load", k8s_pod_name="b", service_version="10", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="no-shared-load", k8s_pod_name="b", service_version="10", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+60x18
      - series: 'inferometer_load_class_steps_total{service_name="longer-contexts", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="longer-contexts", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="longer-contexts", k8s_pod_name="b", service_version="10", context="32768", phase="decode", tokens="8"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="longer-contexts", k8s_pod_name="b", service_version="10", context="32768", phase="decode", tokens="8"}'
        values: _x12 0+40x18
      - series: 'inferometer_load_class_steps_total{service_name="little-shared-load", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="little-shared-load", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="little-shared-load", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+100x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="little-shared-load", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+3x18
      - series: 'inferometer_load_class_steps_total{service_name="little-shared-load", k8s_pod_name="b", service_version="10", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+900x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="little-shared-load", k8s_pod_name="b", service_version="10", phase="decode", tokens="128", context="1024"}'
        values: _x12 0+54x18
      - series: 'inferometer_load_class_steps_total{service_name="few-steps", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="few-steps", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="few-steps", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+30x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="few-steps", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+0.9x18
      - series: 'inferometer_load_class_steps_total{service_name="a-little-slower", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="a-little-slower", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="a-little-slower", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="a-little-slower", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+21x18
      - series: 'inferometer_load_class_steps_total{service_name="other-hardware", k8s_pod_name="a", service_version="9", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-hardware", k8s_pod_name="a", service_version="9", hardware="2x NVIDIA H100", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="other-hardware", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA A100", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-hardware", k8s_pod_name="b", service_version="10", hardware="2x NVIDIA A100", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+30x18
      - series: 'inferometer_load_class_steps_total{service_name="other-namespace", k8s_pod_name="a", service_version="9", k8s_namespace_name="prod", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-namespace", k8s_pod_name="a", service_version="9", k8s_namespace_name="prod", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="other-namespace", k8s_pod_name="b", service_version="10", k8s_namespace_name="test", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="other-namespace", k8s_pod_name="b", service_version="10", k8s_namespace_name="test", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+30x18
      - series: 'inferometer_load_class_steps_total{service_name="replaced", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x5
      - series: 'inferometer_load_class_time_seconds_total{service_name="replaced", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+20x5
      - series: 'inferometer_load_class_steps_total{service_name="replaced", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="replaced", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+23x18
      - series: 'inferometer_load_class_steps_total{service_name="faster", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+1000x30
      - series: 'inferometer_load_class_time_seconds_total{service_name="faster", k8s_pod_name="a", service_version="9", phase="decode", tokens="8", context="1024"}'
        values: 0+20x30
      - series: 'inferometer_load_class_steps_total{service_name="faster", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+1000x18
      - series: 'inferometer_load_class_time_seconds_total{service_name="faster", k8s_pod_name="b", service_version="10", phase="decode", tokens="8", context="1024"}'
        values: _x12 0+15x18
    alert_rule_test:
      - alertname: NewVersionSlower
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, service_name: slow, service_version: "10", hardware: 2x NVIDIA H100 }
            exp_annotations:
              summary: Steps of slow take 20% longer in version 10 than in older ones, at the same load on 2x NVIDIA H100.
              runbook_url: http://localhost:9464/docs/alerts.md#newversionslower
          - exp_labels: { severity: warning, service_name: replaced, service_version: "10" }
            exp_annotations:
              summary: Steps of replaced take 15% longer in version 10 than in older ones, at the same load.
              runbook_url: http://localhost:9464/docs/alerts.md#newversionslower
    promql_expr_test:
      - expr: ALERTS{alertname="ReplicaSlower"}
        eval_time: 30m
        exp_samples: []
