# Prometheus rules for inferometer. docs/alerts.md says how to load and tune them, and holds each
# alert's runbook. A rule can use the results of those above it in its group, so order matters.
# Runbooks are linked below the external label `inferometer_docs`, or else on a local exporter.
groups:
  # The exporter finds incidents and their causes (docs/concepts.md). These rules only decide which of
  # them are worth a notification.
  - name: inferometer-incidents
    rules:
      # A pushed gauge lingers for five minutes after its last sample. So a change counts only if it is as
      # fresh as `inferometer_incident_open`, which is always sent. `latency` is the one that users feel.
      - record: inferometer:incident:change_ratio
        expr: |
          label_replace(
            label_replace(inferometer_incident_change_ratio, "latency", "token", "", ""),
            "latency", "first_token", "signal", "time_to_first_token"
          )
          and ignoring (latency) (
            timestamp(inferometer_incident_change_ratio)
            >= ignoring (signal, cause, op, gpu, previous_version) group_left () timestamp(inferometer_incident_open)
          )
          and ignoring (latency, signal, cause, op, gpu, previous_version) inferometer_incident_open > 0

      # Each service has one alert of a kind, which describes its worst replica. The replica and the cause are
      # looked up in annotations, because a label that changed would start a new alert.
      - record: inferometer:incident:worst_change_ratio
        expr: topk by (k8s_namespace_name, service_name, gen_ai_request_model, kind, latency) (1, inferometer:incident:change_ratio)
      - record: inferometer:incident:service_change_ratio
        expr: max by (k8s_namespace_name, service_name, gen_ai_request_model, kind, latency) (inferometer:incident:worst_change_ratio)

      # The exporter has already waited two minutes, so there is no `for`. Once it fires, it holds down to 7%,
      # so that a slowdown of about 10% pages once.
      - alert: TokenLatencyRegression
        expr: |
          inferometer:incident:service_change_ratio{kind="slower", latency="token"} >= 0.1
          or inferometer:incident:service_change_ratio{kind="slower", latency="token"} >= 0.07
          and on (k8s_namespace_name, service_name, gen_ai_request_model) ALERTS{alertname="TokenLatencyRegression"}
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: &slower >-
            {{ if eq $labels.latency "token" }}Tokens{{ else }}First tokens{{ end }}
            of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }}
            take {{ printf "%.2f" $value | humanizePercentage }} longer at the same load
            {{- range printf "inferometer:incident:worst_change_ratio{k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, kind=%q, latency=%q}" $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model $labels.kind $labels.latency | query }}
            {{- with or .Labels.k8s_pod_name .Labels.instance .Labels.service_instance_id }} on {{ . }}{{ end }}
            {{- if .Labels.previous_version }}, since version {{ .Labels.service_version }} replaced {{ .Labels.previous_version }}{{ end }}.
            {{ if eq .Labels.cause "op" "module" }}Most of the added time is in {{ .Labels.op }}{{ with .Labels.gpu }} on GPU {{ . }}{{ end }}
            {{- else if eq .Labels.cause "gpu" }}{{ with .Labels.gpu }}GPU {{ . }}{{ else }}One GPU{{ end }} is slower than the others
            {{- else if eq .Labels.cause "throttling" }}{{ with .Labels.gpu }}GPU {{ . }}{{ else }}A GPU{{ end }} is throttled
            {{- else if eq .Labels.cause "cpu" }}The engine is short of CPU
            {{- else if eq .Labels.cause "pauses" }}Most steps are as fast as before, and a few pause
            {{- else if eq .Labels.cause "outside_steps" }}The added time is outside the engine's steps
            {{- else if eq .Labels.cause "prefill" }}Prefill is slower{{ with .Labels.op }}, mostly in {{ . }}{{ end }}
            {{- else }}No single cause stands out{{ end }}
            {{- end }}.
          # An `instance` without a port is a node's name. A target label `exporter_url` overrules it.
          description: &command >-
            {{ range printf "inferometer_incident_id and ignoring (latency, cause, op, gpu, previous_version) inferometer:incident:worst_change_ratio{k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, kind=%q, latency=%q}" $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model $labels.kind $labels.latency | query }}
            {{- if or .Labels.exporter_url (match `:\d+$` .Labels.instance) }}To see more, run: inferometer incidents '{{ or .Labels.exporter_url .Labels.instance | reReplaceAll "'" `'\''` }}'
            {{- else }}To see more, run this on {{ or .Labels.instance .Labels.service_instance_id "the exporter's node" }}: inferometer incidents localhost:9464{{ end }}
            --id {{ printf "%.0f" .Value }}
            {{- end }}
          incident_url: &link >-
            {{ range printf "inferometer_incident_id and ignoring (latency, cause, op, gpu, previous_version) inferometer:incident:worst_change_ratio{k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, kind=%q, latency=%q}" $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model $labels.kind $labels.latency | query }}
            {{- if or .Labels.exporter_url (match `:\d+$` .Labels.instance) }}
            {{- or .Labels.exporter_url (print "http://" .Labels.instance) }}/incidents/{{ printf "%.0f" .Value }}
            {{- end }}
            {{- end }}
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#tokenlatencyregression'

      # A slowdown that is too small to page, such as a creep. The exporter takes it for normal after a day,
      # so it would otherwise pass unseen.
      - alert: TokenLatencyDrift
        expr: |
          inferometer:incident:service_change_ratio{kind="slower", latency="token"}
          unless on (k8s_namespace_name, service_name, gen_ai_request_model) ALERTS{alertname="TokenLatencyRegression"}
        for: 1h
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: *slower
          description: *command
          incident_url: *link
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#tokenlatencydrift'

      - alert: TimeToFirstTokenRegression
        expr: inferometer:incident:service_change_ratio{kind="slower", latency="first_token"} >= 0.1
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: *slower
          description: *command
          incident_url: *link
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#timetofirsttokenregression'

      # Latency follows load all day, so only a large and lasting rise is worth a warning.
      - alert: LatencyRaisedByLoad
        expr: inferometer:incident:service_change_ratio{kind="load"} >= 0.25
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if eq $labels.latency "token" }}Tokens{{ else }}First tokens{{ end }}
            of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }}
            take {{ printf "%.2f" $value | humanizePercentage }} longer
            {{- range printf "inferometer:incident:worst_change_ratio{k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, kind=%q, latency=%q}" $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model $labels.kind $labels.latency | query }}
            {{- with or .Labels.k8s_pod_name .Labels.instance .Labels.service_instance_id }} on {{ . }}{{ end }}
            {{ if eq .Labels.cause "batch_size" }}because batches are larger. Add replicas, or cap the sequences in a batch
            {{- else if eq .Labels.cause "context_length" }}because contexts are longer. Add replicas, or limit the length of contexts
            {{- else if eq .Labels.cause "prefills" }}because more prefills share their steps. Cap the prefill tokens in a step, or add replicas
            {{- else if eq .Labels.cause "queue" }}because requests wait in the queue. Add replicas, or shed load
            {{- else if eq .Labels.cause "prompt_length" }}because prompts are longer. Find the client that sends them, or add replicas
            {{- else }}because there is more work. Add replicas{{ end }}
            {{- end }}.
          description: *command
          incident_url: *link
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#latencyraisedbyload'

      # `for` lets a new pod's prefix cache warm up.
      - alert: LatencyRaisedByWaste
        expr: inferometer:incident:service_change_ratio{kind="waste"} >= 0.1
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ if eq $labels.latency "token" }}Tokens{{ else }}First tokens{{ end }}
            of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }}
            lose {{ printf "%.2f" $value | humanizePercentage }} of their usual time
            {{- range printf "inferometer:incident:worst_change_ratio{k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, kind=%q, latency=%q}" $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model $labels.kind $labels.latency | query }}
            {{- with or .Labels.k8s_pod_name .Labels.instance .Labels.service_instance_id }} on {{ . }}{{ end }}
            {{ if eq .Labels.cause "preemption" }}because requests are preempted. Give the KV cache more memory, or cap the sequences in a batch
            {{- else if eq .Labels.cause "cache_misses" }}because the prefix cache hits less. Check the routing, and whether the start of prompts changed
            {{- else if eq .Labels.cause "accepted_drafts" }}because fewer drafts are accepted. Check the draft model, or draft fewer tokens
            {{- else }}because work is wasted. Check preemptions, the prefix cache and accepted drafts{{ end }}
            {{- end }}.
          description: *command
          incident_url: *link
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#latencyraisedbywaste'

      # The incident opens 30 s into a stall. Each pod has its own alert, since each needs its own restart.
      - alert: TokenGenerationStalled
        expr: |
          max by (k8s_namespace_name, service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) (
            inferometer_incident_open{kind="stalled"}
          ) > 0
        for: 1m
        keep_firing_for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }}
            has requests and makes no tokens
            {{- with or $labels.k8s_pod_name $labels.instance $labels.service_instance_id }} on {{ . }}{{ end }}.
          description: >-
            {{ range printf `topk(1, inferometer_incident_id{kind="stalled", k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, instance=%q, service_instance_id=%q, k8s_pod_name=%q})` $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model $labels.instance $labels.service_instance_id $labels.k8s_pod_name | query }}
            {{- if or .Labels.exporter_url (match `:\d+$` .Labels.instance) }}To see more, run: inferometer incidents '{{ or .Labels.exporter_url .Labels.instance | reReplaceAll "'" `'\''` }}'
            {{- else }}To see more, run this on {{ or .Labels.instance .Labels.service_instance_id "the exporter's node" }}: inferometer incidents localhost:9464{{ end }}
            --id {{ printf "%.0f" .Value }}
            {{- end }}
          incident_url: >-
            {{ range printf `topk(1, inferometer_incident_id{kind="stalled", k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, instance=%q, service_instance_id=%q, k8s_pod_name=%q})` $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model $labels.instance $labels.service_instance_id $labels.k8s_pod_name | query }}
            {{- if or .Labels.exporter_url (match `:\d+$` .Labels.instance) }}
            {{- or .Labels.exporter_url (print "http://" .Labels.instance) }}/incidents/{{ printf "%.0f" .Value }}
            {{- end }}
            {{- end }}
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#tokengenerationstalled'

  - name: inferometer-requests
    rules:
      - record: inferometer:requests:increase5m
        expr: sum by (k8s_namespace_name, service_name, gen_ai_request_model, error_type) (increase(gen_ai_server_request_duration_seconds_count[5m]))

      # A request that its client gave up or got wrong is no failure, but a 429 is. `for` is as long as the range, so one burst does not fire.
      - alert: RequestsFailing
        expr: |
          (sum by (k8s_namespace_name, service_name, gen_ai_request_model) (inferometer:requests:increase5m{error_type!~"|cancelled|4[01].|42[0-8]"}) >= 5)
          / sum by (k8s_namespace_name, service_name, gen_ai_request_model) (inferometer:requests:increase5m) > 0.05
        for: 5m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ printf "%.2f" $value | humanizePercentage }} of the requests to
            {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }} fail
            {{- range printf `topk(1, sum by (error_type) (inferometer:requests:increase5m{k8s_namespace_name=%q, service_name=%q, gen_ai_request_model=%q, error_type!~"|cancelled|4[01].|42[0-8]"}))` $labels.k8s_namespace_name $labels.service_name $labels.gen_ai_request_model | query }},
            most often with {{ .Labels.error_type }}
            {{- end }}.
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#requestsfailing'

  # An exporter knows only its own node. These rules compare nodes, one load class at a time: the time that
  # some steps took, against what the same steps cost elsewhere. `hardware` is a part of the class.
  - name: inferometer-fleet
    rules:
      # A class with only a few steps is left out, as one pause would set its mean.
      - record: inferometer:replica_class_steps:increase10m
        expr: |
          sum by (k8s_namespace_name, service_name, gen_ai_request_model, service_version, instance, service_instance_id, k8s_pod_name, hardware, phase, tokens, context) (
            increase(inferometer_load_class_steps_total[10m])
          ) >= 20
      - record: inferometer:replica_class_seconds:increase10m
        expr: |
          sum by (k8s_namespace_name, service_name, gen_ai_request_model, service_version, instance, service_instance_id, k8s_pod_name, hardware, phase, tokens, context) (
            increase(inferometer_load_class_time_seconds_total[10m])
          )
          and inferometer:replica_class_steps:increase10m
      - record: inferometer:version_class_steps:increase10m
        expr: sum without (instance, service_instance_id, k8s_pod_name) (inferometer:replica_class_steps:increase10m)
      - record: inferometer:version_class_seconds:increase10m
        expr: sum without (instance, service_instance_id, k8s_pod_name) (inferometer:replica_class_seconds:increase10m)

      # What a replica's steps would have taken on the other replicas of its version.
      - record: inferometer:replica_class_seconds:expected
        expr: |
          inferometer:replica_class_steps:increase10m
          * (inferometer:version_class_seconds:increase10m - ignoring (instance, service_instance_id, k8s_pod_name) group_right () inferometer:replica_class_seconds:increase10m)
          / (inferometer:version_class_steps:increase10m - ignoring (instance, service_instance_id, k8s_pod_name) group_right () inferometer:replica_class_steps:increase10m > 0)

      # The classes that both sides have must hold 500 steps, and a quarter of the replica's.
      - alert: ReplicaSlower
        expr: |
          sum without (phase, tokens, context) (inferometer:replica_class_seconds:increase10m and inferometer:replica_class_seconds:expected)
          / sum without (phase, tokens, context) (inferometer:replica_class_seconds:expected) - 1 > 0.1
          and sum without (phase, tokens, context) (inferometer:replica_class_steps:increase10m and inferometer:replica_class_seconds:expected)
            >= clamp_min(0.25 * sum without (phase, tokens, context) (inferometer:replica_class_steps:increase10m), 500)
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Steps of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }}
            take {{ printf "%.2f" $value | humanizePercentage }} longer on {{ or $labels.k8s_pod_name $labels.instance $labels.service_instance_id }}
            than on the other replicas, at the same load{{ with $labels.hardware }} on {{ . }}{{ end }}.
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#replicaslower'

      # Version strings cannot be ordered, so the newest is the one that appeared last within a day.
      - record: inferometer:version:present
        expr: group by (k8s_namespace_name, service_name, gen_ai_request_model, service_version) (inferometer_load_class_steps_total{service_version!=""})
      - record: inferometer:version:first_seen
        expr: min_over_time(timestamp(inferometer:version:present)[1d:5m]) or timestamp(inferometer:version:present)
      - record: inferometer:version:is_newest
        expr: inferometer:version:first_seen == bool ignoring (service_version) group_left () max without (service_version) (inferometer:version:first_seen)

      # What the newest version's steps would have taken on older ones. Those count for six hours, since a
      # rollout soon removes them.
      - record: inferometer:version_class_seconds:expected
        expr: |
          (inferometer:version_class_steps:increase10m and ignoring (hardware, phase, tokens, context) inferometer:version:is_newest == 1)
          * ignoring (service_version) group_left () (
            sum without (service_version) (
              sum_over_time(inferometer:version_class_seconds:increase10m[6h])
              and ignoring (hardware, phase, tokens, context) inferometer:version:is_newest == 0
            )
            / sum without (service_version) (
              sum_over_time(inferometer:version_class_steps:increase10m[6h])
              and ignoring (hardware, phase, tokens, context) inferometer:version:is_newest == 0
            )
          )

      - alert: NewVersionSlower
        expr: |
          sum without (phase, tokens, context) (inferometer:version_class_seconds:increase10m and inferometer:version_class_seconds:expected)
          / sum without (phase, tokens, context) (inferometer:version_class_seconds:expected) - 1 > 0.1
          and sum without (phase, tokens, context) (inferometer:version_class_steps:increase10m and inferometer:version_class_seconds:expected)
            >= clamp_min(0.25 * sum without (phase, tokens, context) (inferometer:version_class_steps:increase10m), 500)
        for: 10m
        keep_firing_for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Steps of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }}
            take {{ printf "%.2f" $value | humanizePercentage }} longer in version {{ $labels.service_version }}
            than in older ones, at the same load{{ with $labels.hardware }} on {{ . }}{{ end }}.
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#newversionslower'

  - name: inferometer-objective
    rules:
      # THE OBJECTIVE: this share of requests gets its first token within `le` seconds. `le` must be
      # a bound of the histogram (docs/reference.md). The Helm chart sets the two marked lines.
      - record: inferometer:objective:target
        expr: vector(0.99) # objective.target
        labels:
          le: "1" # objective.threshold

      # Prometheus stores a bucket's bound as 1 or as 1.0, depending on its version and on whether the data
      # was scraped or pushed, so the `.0` is removed.
      - record: inferometer:first_token_bucket:rate5m
        expr: |
          sum by (k8s_namespace_name, service_name, gen_ai_request_model, le) (
            label_replace(rate(gen_ai_server_time_to_first_token_seconds_bucket[5m]), "le", "$1", "le", `(\d+)\.0`)
          )

      # The long windows below average these two recorded rates, which is much cheaper than reading hours of
      # every pod's buckets.
      - record: inferometer:objective_requests:rate5m
        expr: sum without (le) (inferometer:first_token_bucket:rate5m{le="+Inf"})
      - record: inferometer:objective_misses:rate5m
        expr: |
          inferometer:objective_requests:rate5m
          - sum without (le) (
              inferometer:first_token_bucket:rate5m
              and on (le) label_replace(inferometer:objective:target, "le", "$1", "le", `(\d+)\.0`)
            )

      # At a burn rate of 1, the error budget lasts exactly as long as the objective's period.
      - record: inferometer:objective:burn_rate5m
        expr: |
          inferometer:objective_misses:rate5m / (inferometer:objective_requests:rate5m > 0)
          / scalar(1 - inferometer:objective:target)
      - record: inferometer:objective:burn_rate30m
        expr: |
          sum_over_time(inferometer:objective_misses:rate5m[30m]) / (sum_over_time(inferometer:objective_requests:rate5m[30m]) > 0)
          / scalar(1 - inferometer:objective:target)
      - record: inferometer:objective:burn_rate1h
        expr: |
          sum_over_time(inferometer:objective_misses:rate5m[1h]) / (sum_over_time(inferometer:objective_requests:rate5m[1h]) > 0)
          / scalar(1 - inferometer:objective:target)
      - record: inferometer:objective:burn_rate6h
        expr: |
          sum_over_time(inferometer:objective_misses:rate5m[6h]) / (sum_over_time(inferometer:objective_requests:rate5m[6h]) > 0)
          / scalar(1 - inferometer:objective:target)

      # Both windows must burn: the long one shows that enough budget is lost to matter, and the short one
      # that it is still being lost.
      - alert: LatencyBudgetFastBurn
        expr: |
          inferometer:objective:burn_rate1h > 14.4 and inferometer:objective:burn_rate5m > 14.4
          and sum by (k8s_namespace_name, service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_count[1h])) >= 100
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }} spent its budget for slow first tokens {{ printf "%.0f" $value }} times too fast in the last hour.'
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#latencybudgetfastburn'

      - alert: LatencyBudgetSlowBurn
        expr: |
          inferometer:objective:burn_rate6h > 6 and inferometer:objective:burn_rate30m > 6
          and sum by (k8s_namespace_name, service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_count[6h])) >= 300
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }} spent its budget for slow first tokens {{ printf "%.0f" $value }} times too fast in the last six hours.'
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#latencybudgetslowburn'

      # Fires if the threshold is not a bound of the histogram, or if only the native histogram (the name
      # without a suffix) is scraped. Either would silently disable the burn alerts.
      - alert: LatencyObjectiveUnmeasured
        expr: |
          group by (k8s_namespace_name, service_name, gen_ai_request_model) (
            inferometer:objective_requests:rate5m > 0 or gen_ai_server_time_to_first_token_seconds
          )
          unless inferometer:objective_misses:rate5m
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }} has no classic bucket at the objective's threshold."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#latencyobjectiveunmeasured'

  - name: inferometer-gpu
    rules:
      # Bandwidth is bytes divided by the time spent copying, so it does not fall when load does. It needs
      # 100 MB in copies that average 256 KiB, because small copies mostly measure overhead.
      - record: inferometer:copy_bytes:increase5m
        expr: |
          sum by (k8s_namespace_name, service_name, instance, service_instance_id, gpu, gpu_uuid, event_type, clock) (increase(inferometer_transfer_bytes_total{event_type=~"h2d|d2h|d2d|p2p"}[5m]))
      - record: inferometer:copy_bandwidth_bytes:mean5m
        expr: |
          (inferometer:copy_bytes:increase5m >= 1e8)
          / (sum by (k8s_namespace_name, service_name, instance, service_instance_id, gpu, gpu_uuid, event_type, clock) (increase(inferometer_op_duration_seconds_sum{event_type=~"h2d|d2h|d2d|p2p"}[5m])) > 0)
          unless inferometer:copy_bytes:increase5m
            < 262144 * sum by (k8s_namespace_name, service_name, instance, service_instance_id, gpu, gpu_uuid, event_type, clock) (increase(inferometer_op_duration_seconds_count{event_type=~"h2d|d2h|d2d|p2p"}[5m]))

      # A link that falls back by one PCIe generation has half the bandwidth, so 0.6 catches it.
      - alert: CopyBandwidthCollapse
        expr: |
          inferometer:copy_bandwidth_bytes:mean5m
          / quantile_over_time(0.5, inferometer:copy_bandwidth_bytes:mean5m[1d] offset 30m) < 0.6
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.event_type }} copies of {{ $labels.service_name }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }} on GPU {{ $labels.gpu }}{{ with $labels.gpu_uuid }} ({{ . }}){{ end }} of {{ or $labels.instance $labels.service_instance_id }} run at {{ humanizePercentage $value }} of their usual bandwidth."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#copybandwidthcollapse'

      # Throttling is intermittent, so this measures its share of the time. A busy GPU normally runs at its
      # power cap, so that reason counts only while a service on the same exporter is slow.
      - alert: GpuThrottled
        expr: |
          avg_over_time(inferometer_gpu_throttled{reason!="power_cap"}[10m]) > 0.25
          or avg_over_time(inferometer_gpu_throttled{reason="power_cap"}[10m]) > 0.25
          and on (instance, service_instance_id) inferometer_incident_open{kind="slower"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ or $labels.instance $labels.service_instance_id }} is throttled ({{ $labels.reason }}) {{ humanizePercentage $value }} of the time."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#gputhrottled'

      - alert: GpuUncorrectedErrors
        expr: increase(hw_errors_total{hw_type="gpu", error_type="uncorrected"}[30m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ or $labels.instance $labels.service_instance_id }} had a memory error that it could not correct."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#gpuuncorrectederrors'

      # Only a warning, because an application's bug can raise an Xid and a few corrected errors are normal.
      - alert: GpuErrors
        expr: |
          increase(hw_errors_total{hw_type="gpu", error_type="xid"}[30m]) > 0
          or increase(hw_errors_total{hw_type="gpu", error_type="corrected"}[1h]) > 100
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ or $labels.instance $labels.service_instance_id }} reports {{ $labels.error_type }} errors."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#gpuerrors'

  - name: inferometer-data
    rules:
      # The scrape job can have any name, so a target counts as an exporter if it served build_info in the
      # last day. The second line covers setups with no `up`, such as OTLP push.
      - record: inferometer:removed_nodes:present1h
        expr: group by (node) (present_over_time(kube_node_info{node!=""}[70m])) unless on (node) kube_node_info

      # A node whose pod is gone has no `up` series. A target that is named by its address is left
      # out there, since every new pod has another.
      - alert: InferometerDown
        expr: |
          up == 0 and on (job, instance) present_over_time(inferometer_build_info[1d])
          or on (instance) (
            group by (job, instance, service_instance_id) (present_over_time(inferometer_build_info{instance!~".+:[0-9]+"}[1h]))
            unless on (instance, service_instance_id) inferometer_build_info
            unless on (instance) label_replace(inferometer:removed_nodes:present1h, "instance", "$1", "node", "(.+)")
            unless on (service_instance_id) label_replace(inferometer:removed_nodes:present1h, "service_instance_id", "$1", "node", "(.+)")
          )
          or on () absent(inferometer_build_info) and on () present_over_time(inferometer_build_info[1d])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No metrics arrive from {{ or $labels.instance $labels.service_instance_id \"any inferometer exporter\" }}."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#inferometerdown'

      - record: inferometer:token_series:count
        expr: count by (k8s_namespace_name, service_name, gen_ai_request_model) (inferometer_tokens_total{type="output"})

      # The series of an idle service expire too. So this fires only if the service was busy, and did not
      # also stop at this time yesterday.
      - alert: TokenMetricsMissing
        expr: |
          sum by (k8s_namespace_name, service_name, gen_ai_request_model) (avg_over_time(inferometer:requests:increase5m{error_type=""}[2h])) >= 30
          and present_over_time(inferometer:token_series:count[2h])
          unless inferometer:token_series:count
          unless (
            present_over_time(inferometer:token_series:count[4h] offset 1d) unless inferometer:token_series:count offset 23h30m
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}{{ with $labels.k8s_namespace_name }} in {{ . }}{{ end }} was busy, and its token metrics have gone."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#tokenmetricsmissing'

      # A source that never worked, such as the GPU source on a node without GPUs, does not fire.
      - alert: InferometerSourceFailing
        expr: inferometer_exporter_source_success == 0 and max_over_time(inferometer_exporter_source_success[1d]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The exporter at {{ or $labels.instance $labels.service_instance_id }} can no longer read {{ $labels.source }}."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#inferometersourcefailing'

      # `for` is longer than the range, so a single burst does not fire. The excluded reasons lose no
      # metrics, only logs that an SDK also sent, slow-step traces or lines of the event log.
      - alert: InferometerDataDropped
        expr: |
          increase(inferometer_exporter_dropped_total{reason!~"wrong_signal|slow_step_rate_limit"}[10m]) >= 10
          or increase(inferometer_recorder_dropped_total{reason!~"event_log_full|slow_step_rate_limit"}[10m]) >= 10
          or label_replace(increase(inferometer_exporter_overflowed_total[10m]) >= 10, "reason", "series_limit", "", "")
          or label_replace(
            increase(inferometer_exporter_push_failures_total[10m]) >= 3 unless increase(inferometer_exporter_pushes_total[10m]) > 0,
            "reason", "push_failing", "", ""
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "inferometer at {{ or $labels.instance $labels.service_instance_id }} keeps losing data{{ with $labels.service_name }} of {{ . }}{{ end }}: {{ $labels.reason }}."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#inferometerdatadropped'

      # A hook fails once and then stays off, possibly before the first scrape, so this tests the count and
      # not its rate. The exporter may keep the count after the engine restarts, so the alert ends after a
      # day.
      - alert: InferometerHookFailed
        expr: |
          inferometer_recorder_dropped_total{reason=~".+_hook_failed"} > 0
          unless (
            changes(inferometer_recorder_dropped_total{reason=~".+_hook_failed"}[1d]) == 0
            and inferometer_recorder_dropped_total{reason=~".+_hook_failed"} offset 1d
          )
        labels:
          severity: warning
        annotations:
          summary: "The plugin in {{ $labels.service_name }} on {{ or $labels.k8s_pod_name $labels.instance $labels.service_instance_id }} has stopped recording some metrics: {{ $labels.reason }}."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#inferometerhookfailed'

      # A profiler rarely runs for an hour. Capture that has stopped stays so until the engine restarts, so
      # the alert ends after a day.
      - alert: InferometerCaptureStopped
        expr: |
          inferometer_capture_state{state=~"stopped|stepped_aside"} > 0
          unless (min_over_time(inferometer_capture_state[1d]) > 0 and inferometer_capture_state offset 1d)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "GPU work of {{ $labels.service_name }} on {{ or $labels.k8s_pod_name $labels.instance $labels.service_instance_id }} has not been captured for an hour: {{ $labels.state }}."
          runbook_url: '{{ or $externalLabels.inferometer_docs "http://localhost:9464/docs" }}/alerts.md#inferometercapturestopped'

  # Two rules from above, for a Prometheus that keeps only native histograms. VictoriaMetrics lacks these
  # functions, so delete this group for vmalert. The Helm chart expects it to be the last.
  - name: inferometer-native-histograms
    rules:
      - record: inferometer:requests:increase5m
        expr: |
          sum by (k8s_namespace_name, service_name, gen_ai_request_model, error_type) (
            histogram_count(increase(gen_ai_server_request_duration_seconds[5m])) unless gen_ai_server_request_duration_seconds_count
          )
        labels:
          histograms: native
      - record: inferometer:copy_bandwidth_bytes:mean5m
        expr: |
          (sum by (k8s_namespace_name, service_name, instance, service_instance_id, gpu, gpu_uuid, event_type, clock) (increase(inferometer_transfer_bytes_total{event_type=~"h2d|d2h|d2d|p2p"}[5m])) >= 1e8)
          / (histogram_sum(sum by (k8s_namespace_name, service_name, instance, service_instance_id, gpu, gpu_uuid, event_type, clock) (increase(inferometer_op_duration_seconds{event_type=~"h2d|d2h|d2d|p2p"}[5m]))) > 0)
          unless inferometer:copy_bytes:increase5m
            < 262144 * histogram_count(sum by (k8s_namespace_name, service_name, instance, service_instance_id, gpu, gpu_uuid, event_type, clock) (increase(inferometer_op_duration_seconds{event_type=~"h2d|d2h|d2d|p2p"}[5m])))
          unless on (instance, service_instance_id) inferometer_op_duration_seconds_count{event_type=~"h2d|d2h|d2d|p2p"}
        labels:
          histograms: native
