# Prometheus rules for inferometer. docs/alerts.md says how to load and tune them, and holds each
# alert's runbook. A rule reads those above it in its group, so their order matters.
groups:
  - name: inferometer-objective
    rules:
      # THE OBJECTIVE: this share of requests gets its first token within `le` seconds. `le` must be
      # a bound of the histogram (docs/metrics.md). The Helm chart sets the two marked lines.
      - record: inferometer:objective:target
        expr: vector(0.99) # objective.target
        labels:
          le: "1" # objective.threshold

      # A bound is stored as 1 or as 1.0, depending on the route and on Prometheus's version.
      - record: inferometer:first_token_bucket:rate5m
        expr: |
          sum by (service_name, gen_ai_request_model, le) (
            label_replace(rate(gen_ai_server_time_to_first_token_seconds_bucket[5m]), "le", "$1", "le", `(\d+)\.0`)
          )

      # The long windows average these two rates, and so read two series for a service.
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

      # The long window shows that it matters, and the short one that it is still going on.
      - alert: LatencyBudgetFastBurn
        expr: |
          inferometer:objective:burn_rate1h > 14.4 and inferometer:objective:burn_rate5m > 14.4
          and sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_count[1h])) >= 100
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }} spent its budget for slow first tokens {{ printf "%.0f" $value }} times too fast in the last hour.'
          runbook_url: docs/alerts.md#latencybudgetfastburn

      - alert: LatencyBudgetSlowBurn
        expr: |
          inferometer:objective:burn_rate6h > 6 and inferometer:objective:burn_rate30m > 6
          and sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_count[6h])) >= 300
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }} spent its budget for slow first tokens {{ printf "%.0f" $value }} times too fast in the last six hours.'
          runbook_url: docs/alerts.md#latencybudgetslowburn

      # Either mistake would otherwise silence alerts unnoticed. The bare name is a native histogram.
      - alert: LatencyObjectiveUnmeasured
        expr: |
          group by (service_name, gen_ai_request_model) (
            inferometer:objective_requests:rate5m > 0 or gen_ai_server_time_to_first_token_seconds
          )
          unless inferometer:objective_misses:rate5m
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service_name }} has no classic bucket at the objective's threshold."
          runbook_url: docs/alerts.md#latencyobjectiveunmeasured

  - name: inferometer-latency
    rules:
      # Floors count requests, since the thousands of tokens of one long request are one sample.
      - record: inferometer:requests:increase15m
        expr: |
          sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_per_output_token_seconds_count[15m]))
          or sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_count[15m]))
          or sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_request_duration_seconds_count[15m]))

      # Token latency is inter-token latency where there is any, and else time per output token. The
      # two differ, so `signal` keeps one from being compared with the other's past.
      - record: inferometer:token_latency_count:rate5m
        expr: |
          label_replace(
            sum by (service_name, gen_ai_request_model) (rate(inferometer_inter_token_latency_seconds_count[5m])) > 0,
            "signal", "inter_token", "", ""
          )
          or ignoring (signal) label_replace(
            sum by (service_name, gen_ai_request_model) (rate(gen_ai_server_time_per_output_token_seconds_count[5m])) > 0,
            "signal", "per_output_token", "", ""
          )

      # The mean is exact, while a quantile from buckets can miss 20%. It is absent below the floor.
      - record: inferometer:token_latency_seconds:mean5m
        expr: |
          (
            sum by (service_name, gen_ai_request_model) (rate(inferometer_inter_token_latency_seconds_sum[5m]))
            / ignoring (signal) group_right () (inferometer:token_latency_count:rate5m{signal="inter_token"} >= 0.5)
            or
            sum by (service_name, gen_ai_request_model) (rate(gen_ai_server_time_per_output_token_seconds_sum[5m]))
            / ignoring (signal) group_right () inferometer:token_latency_count:rate5m{signal="per_output_token"}
          ) > 0
          unless ignoring (signal) inferometer:requests:increase15m < 20

      # The normal level of about 25 minutes ago; `normal` is recorded below. It starts after half
      # an hour of history, outlasts an outage of Prometheus, and ends a day after the traffic.
      - record: inferometer:token_latency_seconds:recent
        expr: |
          (
            quantile_over_time(0.5, inferometer:token_latency_seconds:normal[30m] offset 10m)
            or last_over_time(inferometer:token_latency_seconds:recent[6h])
          )
          and present_over_time(inferometer:token_latency_seconds:mean5m[1d] offset 30m)

      # The same level as it was measured, slowdowns included.
      - record: inferometer:token_latency_seconds:measured
        expr: quantile_over_time(0.5, inferometer:token_latency_seconds:mean5m[30m] offset 10m)

      # The normal level at this time yesterday. A median centred on it drops noise and keeps steps.
      - record: inferometer:token_latency_seconds:yesterday
        expr: quantile_over_time(0.5, inferometer:token_latency_seconds:normal[2h] offset 23h)

      # What latency should be now: the recent level, moved as it moved in these 25 minutes
      # yesterday. A move that was taken for a slowdown counts only if load now moves the same way.
      - record: inferometer:token_latency_seconds:baseline
        expr: |
          inferometer:token_latency_seconds:recent
          * (inferometer:token_latency_seconds:measured offset 23h35m / inferometer:token_latency_seconds:measured offset 1d)
          and sgn(inferometer:token_latency_seconds:measured offset 23h35m - inferometer:token_latency_seconds:measured offset 1d)
            * ln(inferometer:token_latency_count:rate5m / inferometer:token_latency_count:rate5m offset 25m) > 0.2
          or inferometer:token_latency_seconds:recent
          * (inferometer:token_latency_seconds:yesterday / inferometer:token_latency_seconds:yesterday offset 25m)
          or inferometer:token_latency_seconds:recent

      - record: inferometer:token_latency:ratio
        expr: inferometer:token_latency_seconds:mean5m / inferometer:token_latency_seconds:baseline

      # Marks a sudden rise, whatever was made of it, so that later days can recognise it.
      - record: inferometer:token_latency:rise
        expr: |
          inferometer:token_latency_seconds:mean5m
          / (inferometer:token_latency_seconds:measured or inferometer:token_latency_seconds:recent) > 1.08

      # A level that a rise may reach without being news.
      #   1. Latency rose to it at about this time yesterday, or last week, and that was a cycle and
      #      no incident: load is rising too, or it rose the day before as well, or it stayed for hours.
      #   2. It was the level before a speed-up in the last two hours.
      - record: inferometer:token_latency_seconds:familiar
        expr: |
          (
            max_over_time(inferometer:token_latency_seconds:mean5m[50m] offset 23h35m)
            and present_over_time(inferometer:token_latency:rise[50m] offset 23h35m)
            or
            max_over_time(inferometer:token_latency_seconds:mean5m[50m] offset 6d23h35m)
            and present_over_time(inferometer:token_latency:rise[50m] offset 6d23h35m)
          )
          and (
            inferometer:token_latency_count:rate5m > 1.2 * inferometer:token_latency_count:rate5m offset 1h
            or present_over_time(inferometer:token_latency:rise[2h] offset 47h)
            or sum_over_time(inferometer:token_latency:slow[12h:30m] offset 18h) >= 7
          )
          or
          max_over_time(inferometer:token_latency_seconds:recent[2h])
          and quantile_over_time(0.1, inferometer:token_latency:ratio[2h]) < 0.93

      # A level that ends a slowdown although the baseline is lower.
      #   1. The slowdown has filled a day, and is accepted.
      #   2. There is a yesterday for the first time, and it was as slow. A baseline from the first
      #      day knows nothing of the daily cycle.
      - record: inferometer:token_latency_seconds:accepted
        expr: |
          max_over_time(inferometer:token_latency_seconds:mean5m[50m] offset 23h35m)
          and avg_over_time(inferometer:token_latency:slow[1d]) > 0.8
          or quantile_over_time(0.5, inferometer:token_latency_seconds:normal[20m] offset 23h50m)
          unless inferometer:token_latency_seconds:normal offset 25h

      # 1 during a slowdown, else 0. One starts with a step of 11% to an unfamiliar level, which is
      # more than noise of 5% spans (1.05 / 0.95) and less than it leaves of 20% (1.2 * 0.95). It
      # lasts while latency is 7% over the baseline, short dips aside, and is not accepted.
      - record: inferometer:token_latency:slow
        expr: |
          (inferometer:token_latency:ratio > bool 1.07)
          and (
            max_over_time(inferometer:token_latency:slow[10m]) == 1
            or (
              inferometer:token_latency_seconds:mean5m > 1.11 * inferometer:token_latency_seconds:recent
              unless inferometer:token_latency_seconds:mean5m < 1.11 * inferometer:token_latency_seconds:familiar
            )
          )
          unless inferometer:token_latency_seconds:mean5m < 1.11 * inferometer:token_latency_seconds:accepted
          or 0 * inferometer:token_latency:ratio

      # The past that baselines are made from. The baseline itself fills slowdowns and gaps in
      # traffic, so an incident becomes neither the next hour's normal nor tomorrow's.
      - record: inferometer:token_latency_seconds:normal
        expr: |
          inferometer:token_latency_seconds:mean5m unless max_over_time(inferometer:token_latency:slow[10m]) == 1
          or inferometer:token_latency_seconds:baseline

      # The ops that can be part of a token's time. llm_request and Req are whole requests. An op
      # with no phase ran outside steps that have one, and vLLM's other spans are its start-up.
      - record: inferometer:op_seconds:rate5m
        expr: |
          sum by (service_name, gen_ai_request_model, op, event_type, clock, gpu) (
            (
              rate(inferometer_op_self_seconds_total{phase!="prefill", op!~"llm_request|(.+ )?Req"}[5m])
              or rate(inferometer_op_duration_seconds_sum{phase!="prefill", op!~"llm_request|(.+ )?Req"}[5m])
              unless on (service_name, gen_ai_request_model, phase) label_replace(
                group by (service_name, gen_ai_request_model) (gen_ai_server_request_duration_seconds_count{gen_ai_provider_name="vllm"}),
                "phase", "none", "", ""
              )
            )
            unless on (service_name, gen_ai_request_model, phase) label_replace(
              group by (service_name, gen_ai_request_model) (inferometer_step_duration_seconds_count{phase="decode"}),
              "phase", "none", "", ""
            )
          )

      # Time per step takes load out of an op's time. Spans carry no steps, so tokens stand in.
      # Modules are timed on sampled steps only. A GPU has only the steps of its own workers, and
      # work on no GPU has all. An op counts where it takes longest.
      - record: inferometer:op_seconds:per_step5m
        expr: |
          sum without (gpu) (inferometer:op_seconds:rate5m{event_type="module"})
          / on (service_name, gen_ai_request_model) group_left (per) label_replace(
            sum by (service_name, gen_ai_request_model) (rate(inferometer_steps_sampled_total{event_type="module", phase!="prefill"}[5m])) > 0,
            "per", "step", "", ""
          )
          or max without (gpu) (
            inferometer:op_seconds:rate5m{event_type!="module"}
            / on (service_name, gen_ai_request_model, gpu) group_left (per) label_replace(
              sum by (service_name, gen_ai_request_model, gpu) (rate(inferometer_gpu_steps_total{phase!="prefill", gpu!="none"}[5m])) > 0
              or label_replace(
                sum by (service_name, gen_ai_request_model) (rate(inferometer_step_duration_seconds_count{phase!="prefill"}[5m])) > 0
                and on (service_name, gen_ai_request_model) rate(inferometer_gpu_steps_total{phase!="prefill", gpu!="none"}[5m]) > 0,
                "gpu", "none", "", ""
              ),
              "per", "step", "", ""
            )
          )
          or sum without (gpu) (inferometer:op_seconds:rate5m{event_type!="module"})
          / on (service_name, gen_ai_request_model) group_left (per) (
            label_replace(
              sum by (service_name, gen_ai_request_model) (rate(inferometer_step_duration_seconds_count{phase!="prefill"}[5m])) > 0,
              "per", "step", "", ""
            )
            or ignoring (per) label_replace(
              sum by (service_name, gen_ai_request_model) (rate(inferometer_tokens_total{type="output"}[5m])) > 0,
              "per", "token", "", ""
            )
          )

      # Held while the median would include a slowdown, and through gaps in traffic.
      - record: inferometer:op_seconds:baseline
        expr: |
          (
            last_over_time(inferometer:op_seconds:baseline[10m])
            and on (service_name, gen_ai_request_model) (
              inferometer:token_latency_seconds:baseline unless max_over_time(inferometer:token_latency:slow[40m]) == 0
            )
          )
          or on (service_name, gen_ai_request_model) quantile_over_time(0.5, inferometer:op_seconds:per_step5m[30m] offset 10m)

      # When the half hour of that median ends, in Unix time, for `inferometer explain`.
      - record: inferometer:token_latency:baseline_end
        expr: |
          (
            last_over_time(inferometer:token_latency:baseline_end[10m])
            and on (service_name, gen_ai_request_model) (
              inferometer:token_latency_seconds:baseline unless max_over_time(inferometer:token_latency:slow[40m]) == 0
            )
          )
          or max without (signal) (timestamp(inferometer:token_latency_seconds:mean5m offset 10m))

      # Recorded only around a slowdown. An op that is new grew by all of its time.
      - record: inferometer:op_seconds:growth
        expr: |
          (inferometer:op_seconds:per_step5m - inferometer:op_seconds:baseline or inferometer:op_seconds:per_step5m)
          and on (service_name, gen_ai_request_model) inferometer:op_seconds:baseline
          and on (service_name, gen_ai_request_model) max_over_time(inferometer:token_latency:slow[10m]) == 1

      # A host call that waits for the device grows with it. So device work is named first, as long
      # as it explains half of the largest growth on the host. Modules lie within the forward pass, so
      # one is named in its place if it was timed before too, and explains most of its growth.
      - record: inferometer:op_seconds:top_growth
        expr: |
          topk by (service_name, gen_ai_request_model) (1, inferometer:op_seconds:growth{clock="device"} > 0)
          unless on (service_name, gen_ai_request_model) (
            sum by (service_name, gen_ai_request_model) (inferometer:op_seconds:growth{clock="device"})
            < 0.5 * max by (service_name, gen_ai_request_model) (inferometer:op_seconds:growth{clock!="device", event_type!="module"})
          )
          or on (service_name, gen_ai_request_model)
          topk by (service_name, gen_ai_request_model) (1, inferometer:op_seconds:growth{event_type="module"} and inferometer:op_seconds:baseline)
          > on (service_name, gen_ai_request_model) group_left () 0.5 * (
            topk by (service_name, gen_ai_request_model) (1, inferometer:op_seconds:growth{event_type!="module"} > 0)
            and inferometer:op_seconds:growth{op="forward"}
          )
          or on (service_name, gen_ai_request_model)
          topk by (service_name, gen_ai_request_model) (1, inferometer:op_seconds:growth{event_type!="module"} > 0)

      # The op is in an annotation, since a label would make a new alert each time that it changed.
      # The command has fixed times, so it shows the same when it is pasted later.
      - alert: TokenLatencyRegression
        expr: max without (signal) (inferometer:token_latency:ratio and inferometer:token_latency:slow == 1) - 1
        for: 15m
        keep_firing_for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            Tokens of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }}
            take {{ humanizePercentage $value }} longer than usual.
            {{- range printf "inferometer:op_seconds:top_growth{service_name=%q, gen_ai_request_model=%q}" $labels.service_name $labels.gen_ai_request_model | query }}
            The op that grew most is {{ .Labels.op }} ({{ .Labels.clock }} time), by {{ humanizeDuration .Value }} a {{ .Labels.per }}.
            {{- end }}
          description: >-
            To see more, run: inferometer explain
            --prometheus={{ with $externalURL }}'{{ reReplaceAll "'" `'\''` . }}'{{ else }}"$PROMETHEUS_URL"{{ end }}
            --service='{{ reReplaceAll "'" `'\''` $labels.service_name }}'
            --model='{{ reReplaceAll "'" `'\''` $labels.gen_ai_request_model }}'
            --window=5m --current-end={{ query "time()" | first | value | printf "%.0f" }} --base-window=30m
            {{- range printf "inferometer:token_latency:baseline_end{service_name=%q, gen_ai_request_model=%q}" $labels.service_name $labels.gen_ai_request_model | query }}
            --base-end={{ printf "%.0f" .Value }}
            {{- end }}
          runbook_url: docs/alerts.md#tokenlatencyregression

      # Catches what creeps in without a step. Whole days cancel the daily cycle, and medians ignore
      # incidents. Each day needs three hours of traffic.
      - alert: TokenLatencyDrift
        expr: |
          quantile_over_time(0.5, inferometer:token_latency_seconds:mean5m[1d:30m])
          / quantile_over_time(0.5, inferometer:token_latency_seconds:mean5m[1d:30m] offset 7d) - 1 > 0.1
          and count_over_time(inferometer:token_latency_seconds:mean5m[1d:30m]) >= 6
          and count_over_time(inferometer:token_latency_seconds:mean5m[1d:30m] offset 7d) >= 6
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Tokens of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }} take {{ humanizePercentage $value }} longer than a week ago."
          runbook_url: docs/alerts.md#tokenlatencydrift

      # A p99 needs some hundreds of observations: 0.5 a second is 300 in its window.
      - record: inferometer:token_latency_seconds:p99_10m
        expr: |
          histogram_quantile(0.99,
            sum by (service_name, gen_ai_request_model, le) (rate(inferometer_inter_token_latency_seconds_bucket[10m]))
            and on (service_name, gen_ai_request_model) inferometer:token_latency_count:rate5m{signal="inter_token"} >= 0.5
            or
            sum by (service_name, gen_ai_request_model, le) (rate(gen_ai_server_time_per_output_token_seconds_bucket[10m]))
            and on (service_name, gen_ai_request_model) inferometer:token_latency_count:rate5m{signal="per_output_token"} >= 0.5
          )
          unless inferometer:requests:increase15m < 20

      # Tails and first tokens vary with prompts and queues, so they get wide margins over both the
      # last hours and this hour yesterday.
      - alert: TokenLatencyTailRegression
        expr: |
          inferometer:token_latency_seconds:p99_10m
          / quantile_over_time(0.5, inferometer:token_latency_seconds:p99_10m[12h] offset 30m) > 1.5
          unless inferometer:token_latency_seconds:p99_10m
            < 1.5 * quantile_over_time(0.75, inferometer:token_latency_seconds:p99_10m[1h] offset 23h30m)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'The p99 token latency of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }} is {{ printf "%.1f" $value }} times the usual.'
          runbook_url: docs/alerts.md#tokenlatencytailregression

      - record: inferometer:first_token_seconds:mean10m
        expr: |
          sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_sum[10m]))
          / (sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_count[10m])) >= 30)

      - alert: TimeToFirstTokenRegression
        expr: |
          inferometer:first_token_seconds:mean10m
          / quantile_over_time(0.5, inferometer:first_token_seconds:mean10m[12h] offset 30m) > 1.4
          unless inferometer:first_token_seconds:mean10m
            < 1.4 * quantile_over_time(0.75, inferometer:first_token_seconds:mean10m[1h] offset 23h30m)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'First tokens of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }} take {{ printf "%.1f" $value }} times as long as usual.'
          runbook_url: docs/alerts.md#timetofirsttokenregression

      # A canary is too small a share of its service to move the mean, so it gets its own.
      - record: inferometer:version_token_latency_seconds:mean10m
        expr: |
          (
            sum by (service_name, gen_ai_request_model, service_version) (increase(inferometer_inter_token_latency_seconds_sum{service_version!=""}[10m]))
            / (sum by (service_name, gen_ai_request_model, service_version) (increase(inferometer_inter_token_latency_seconds_count{service_version!=""}[10m])) >= 300)
            * on (service_name, gen_ai_request_model) group_left (signal) sgn(inferometer:token_latency_count:rate5m{signal="inter_token"})
            or
            sum by (service_name, gen_ai_request_model, service_version) (increase(gen_ai_server_time_per_output_token_seconds_sum{service_version!=""}[10m]))
            / sum by (service_name, gen_ai_request_model, service_version) (increase(gen_ai_server_time_per_output_token_seconds_count{service_version!=""}[10m]))
            * on (service_name, gen_ai_request_model) group_left (signal) sgn(inferometer:token_latency_count:rate5m{signal="per_output_token"})
          )
          unless ignoring (signal)
          sum by (service_name, gen_ai_request_model, service_version) (increase(gen_ai_server_time_per_output_token_seconds_count{service_version!=""}[10m])) < 20

      # Versions are text, so the new one is known by when it first served.
      - record: inferometer:version_first_seen:timestamp
        expr: |
          last_over_time(inferometer:version_first_seen:timestamp[1h])
          and present_over_time(inferometer:version_token_latency_seconds:mean10m[1d])
          or timestamp(inferometer:version_token_latency_seconds:mean10m)

      # Older versions count as they are now, or for an hour after they have gone, as they were.
      - alert: NewVersionSlower
        expr: |
          (
            inferometer:version_token_latency_seconds:mean10m
            and inferometer:version_first_seen:timestamp
              == ignoring (service_version) group_left () max without (service_version) (inferometer:version_first_seen:timestamp)
          )
          / ignoring (service_version) group_left () avg without (service_version) (
            (inferometer:version_token_latency_seconds:mean10m or avg_over_time(inferometer:version_token_latency_seconds:mean10m[1h]))
            and inferometer:version_first_seen:timestamp
              < ignoring (service_version) group_left () max without (service_version) (inferometer:version_first_seen:timestamp)
          ) - 1 > 0.15
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Tokens of {{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }} take {{ humanizePercentage $value }} longer on {{ $labels.service_version }} than on older versions."
          runbook_url: docs/alerts.md#newversionslower

      # A pod that records steps had work for two minutes and got nowhere. Two minutes hold two
      # scrapes of the slowest interval. Clients that time out and retry leave moments with no
      # request in flight, so most of the time is enough, and so are requests that keep failing.
      # A long prefill completes steps, and an embedding completes requests. A new series has no rate.
      - record: inferometer:engine:frozen
        expr: |
          group by (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) (
            avg_over_time(sgn(inferometer_requests_in_flight)[2m:10s]) > 0.6
            or sum by (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) (
              increase(gen_ai_server_request_duration_seconds_count{error_type!=""}[2m])
            ) >= 3
          )
          and on (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) count_over_time(inferometer_requests_in_flight[2m]) >= 2
          and on (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) inferometer_step_duration_seconds_count offset 2m
          unless on (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) (
            rate(inferometer_step_duration_seconds_count[2m]) > 0
            or (inferometer_step_duration_seconds_count unless inferometer_step_duration_seconds_count offset 2m)
            or rate(inferometer_tokens_total{type="output"}[2m]) > 0
            or rate(gen_ai_server_request_duration_seconds_count{error_type=""}[2m]) > 0
          )

      # Without steps, only time tells a stall from a long prefill. This also catches an engine whose
      # steps yield nothing. Finished requests are the progress of a model that generates nothing.
      - record: inferometer:engine:no_tokens
        expr: |
          group by (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) (
            min_over_time(inferometer_requests_in_flight[10m]) >= 1 and inferometer_requests_in_flight offset 10m
          )
          unless on (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) (
            rate(inferometer_tokens_total{type="output"}[10m]) > 0
            or rate(inferometer_inter_token_latency_seconds_count[10m]) > 0
            or rate(gen_ai_server_request_duration_seconds_count{error_type=""}[10m]) > 0
          )

      # A hung engine observes no latency at all. Pods are judged one by one, so that healthy ones
      # do not cover for it.
      - alert: TokenGenerationStalled
        expr: |
          sum by (service_name, gen_ai_request_model, instance, service_instance_id, k8s_pod_name) (max_over_time(inferometer_requests_in_flight[1m])) >= 1
          and (inferometer:engine:frozen or inferometer:engine:no_tokens)
        keep_firing_for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.service_name }} on {{ or $labels.k8s_pod_name $labels.instance $labels.service_instance_id }} has {{ $value }} requests in flight and makes no tokens."
          runbook_url: docs/alerts.md#tokengenerationstalled

  - name: inferometer-gpu
    rules:
      # Bytes per second spent copying, which does not fall with load. It needs 100 MB, in copies
      # that average 256 KiB, since the time of small ones is overhead.
      - record: inferometer:copy_bytes:increase5m
        expr: |
          sum by (service_name, instance, service_instance_id, gpu, event_type, clock) (increase(inferometer_transfer_bytes_total{event_type=~"h2d|d2h|d2d|p2p"}[5m]))
      - record: inferometer:copy_bandwidth_bytes:mean5m
        expr: |
          (inferometer:copy_bytes:increase5m >= 1e8)
          / (sum by (service_name, instance, service_instance_id, gpu, event_type, clock) (increase(inferometer_op_duration_seconds_sum{event_type=~"h2d|d2h|d2d|p2p"}[5m])) > 0)
          unless inferometer:copy_bytes:increase5m
            < 262144 * sum by (service_name, instance, service_instance_id, gpu, event_type, clock) (increase(inferometer_op_duration_seconds_count{event_type=~"h2d|d2h|d2d|p2p"}[5m]))

      # A link that drops one PCIe generation loses half, which the threshold has to include.
      - alert: CopyBandwidthCollapse
        expr: |
          inferometer:copy_bandwidth_bytes:mean5m
          / quantile_over_time(0.5, inferometer:copy_bandwidth_bytes:mean5m[1d] offset 30m) < 0.6
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.event_type }} copies of {{ $labels.service_name }} on GPU {{ $labels.gpu }} of {{ or $labels.instance $labels.service_instance_id }} run at {{ humanizePercentage $value }} of their usual bandwidth."
          runbook_url: docs/alerts.md#copybandwidthcollapse

      # Throttling comes and goes, so this takes its share of the time. A busy card sits at its
      # power cap by design, so that counts only while a service on the same exporter is slow.
      - alert: GpuThrottled
        expr: |
          avg_over_time(inferometer_gpu_throttled{reason!="power_cap"}[10m]) > 0.25
          or avg_over_time(inferometer_gpu_throttled{reason="power_cap"}[10m]) > 0.25
          and on (instance, service_instance_id) (
            (inferometer_inter_token_latency_seconds_count or gen_ai_server_time_per_output_token_seconds_count)
            and on (service_name, gen_ai_request_model) inferometer:token_latency:slow == 1
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ or $labels.instance $labels.service_instance_id }} is throttled ({{ $labels.reason }}) {{ humanizePercentage $value }} of the time."
          runbook_url: docs/alerts.md#gputhrottled

      - alert: GpuUncorrectedErrors
        expr: increase(hw_errors_total{hw_type="gpu", error_type="uncorrected"}[30m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ or $labels.instance $labels.service_instance_id }} had a memory error that it could not correct."
          runbook_url: docs/alerts.md#gpuuncorrectederrors

      # An application's own bug can raise an Xid, and a few corrected errors are normal.
      - alert: GpuErrors
        expr: |
          increase(hw_errors_total{hw_type="gpu", error_type="xid"}[30m]) > 0
          or increase(hw_errors_total{hw_type="gpu", error_type="corrected"}[1h]) > 100
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ or $labels.instance $labels.service_instance_id }} reports {{ $labels.error_type }} errors."
          runbook_url: docs/alerts.md#gpuerrors

  - name: inferometer-data
    rules:
      # Jobs have any name, so an exporter is known by what it has served. The second half is for
      # when all have gone and there is no `up`, as with pushes or lost service discovery.
      - alert: InferometerDown
        expr: |
          up == 0 and on (job, instance) present_over_time(inferometer_build_info[1d])
          or on () absent(inferometer_build_info) and on () present_over_time(inferometer_build_info[1d])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "No metrics arrive from {{ or $labels.instance \"any inferometer exporter\" }}."
          runbook_url: docs/alerts.md#inferometerdown

      # An idle service's series expire too, so it must have been busy, and not have gone at this
      # time yesterday as well.
      - alert: TokenMetricsMissing
        expr: |
          group by (service_name, gen_ai_request_model) (present_over_time(inferometer:token_latency_seconds:mean5m[2h]))
          and avg_over_time(inferometer:requests:increase15m[2h]) >= 100
          unless group by (service_name, gen_ai_request_model) (
            inferometer_inter_token_latency_seconds_count or gen_ai_server_time_per_output_token_seconds_count
          )
          unless (
            present_over_time(inferometer:requests:increase15m[4h] offset 1d) unless inferometer:requests:increase15m offset 23h30m
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.service_name }}{{ with $labels.gen_ai_request_model }} ({{ . }}){{ end }} was busy, and its token metrics have gone."
          runbook_url: docs/alerts.md#tokenmetricsmissing

      # A source that never worked, such as a GPU reader on a node without one, is left alone.
      - alert: InferometerSourceFailing
        expr: inferometer_exporter_source_success == 0 and max_over_time(inferometer_exporter_source_success[1d]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The exporter at {{ or $labels.instance $labels.service_instance_id }} can no longer read {{ $labels.source }}."
          runbook_url: docs/alerts.md#inferometersourcefailing

      # The wait outlasts the window, so one burst does not fire. The two reasons left out cost no
      # metrics: an SDK also sends logs, or the event log is behind.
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
          runbook_url: docs/alerts.md#inferometerdatadropped

      # A hook fails once, perhaps before the first scrape, and stays off. An exporter that outlives
      # the engine keeps the count after a restart, so the alert ends after a day.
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
          runbook_url: docs/alerts.md#inferometerhookfailed
