# Prometheus rules for inferometer. docs/alerts.md says how to load and tune them, and holds each
# alert's runbook. A rule can use the results of those above it in its group, so order matters.
groups:
  - name: inferometer-objective
    rules:
      # THE OBJECTIVE: this share of requests gets its first token within `le` seconds. `le` must be
      # a bound of the histogram (docs/metrics.md). The Helm chart sets the two marked lines.
      - record: inferometer:objective:target
        expr: vector(0.99) # objective.target
        labels:
          le: "1" # objective.threshold

      # Prometheus stores a bucket's bound as 1 or as 1.0, depending on its version and on whether the data
      # was scraped or pushed, so the `.0` is removed.
      - record: inferometer:first_token_bucket:rate5m
        expr: |
          sum by (service_name, gen_ai_request_model, le) (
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

      # Fires if the threshold is not a bound of the histogram, or if only the native histogram (the name
      # without a suffix) is scraped. Either would silently disable the burn alerts.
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
      # Alerts need a minimum of traffic. It is counted in requests, because the thousands of tokens of one
      # long request are not independent samples.
      - record: inferometer:requests:increase15m
        expr: |
          sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_per_output_token_seconds_count[15m]))
          or sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_time_to_first_token_seconds_count[15m]))
          or sum by (service_name, gen_ai_request_model) (increase(gen_ai_server_request_duration_seconds_count[15m]))

      # Token latency means inter-token latency if the service records it, and otherwise time per output
      # token. The two differ, so the `signal` label keeps their histories apart.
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

      # The mean is used because it is exact, while a quantile from buckets can miss a change of 20%. It is
      # absent with fewer than 20 requests in 15 minutes.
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

      # Latency about 25 minutes ago, without slowdowns (`normal` is recorded below). It needs half an hour
      # of history, survives a Prometheus outage of six hours, and ends a day after traffic does.
      - record: inferometer:token_latency_seconds:recent
        expr: |
          (
            quantile_over_time(0.5, inferometer:token_latency_seconds:normal[30m] offset 10m)
            or last_over_time(inferometer:token_latency_seconds:recent[6h])
          )
          and present_over_time(inferometer:token_latency_seconds:mean5m[1d] offset 30m)

      # Latency about 25 minutes ago, including slowdowns.
      - record: inferometer:token_latency_seconds:measured
        expr: quantile_over_time(0.5, inferometer:token_latency_seconds:mean5m[30m] offset 10m)

      # Latency at this time yesterday, without slowdowns. A two-hour median centred on that time removes
      # noise, but does not shift a sudden, lasting change.
      - record: inferometer:token_latency_seconds:yesterday
        expr: quantile_over_time(0.5, inferometer:token_latency_seconds:normal[2h] offset 23h)

      # Expected latency: that of 25 minutes ago, scaled by yesterday's change over the same 25 minutes.
      # That change includes yesterday's slowdowns only if the token rate has now moved by about 20% in the
      # same direction. On the first day there is no scaling.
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

      # Present while latency is 8% above that of 25 minutes ago, whether or not an alert follows. Later
      # days use it to recognise a rise that repeats.
      - record: inferometer:token_latency:rise
        expr: |
          inferometer:token_latency_seconds:mean5m
          / (inferometer:token_latency_seconds:measured or inferometer:token_latency_seconds:recent) > 1.08

      # A latency that the service is known to reach, so that rising to it starts no slowdown. Either:
      #   1. Latency rose to it at about this time yesterday or last week, and that looks like a cycle: load
      #      is rising now, or it also rose two days ago, or yesterday it stayed up for 3.5 hours.
      #   2. The service got faster in the last two hours, and this was its latency before.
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

      # A latency that ends a slowdown although it is above the baseline. Either:
      #   1. The slowdown has lasted most of a day, so it is taken as the new normal.
      #   2. History has just reached one day, and yesterday was as slow at this time. Until then, the
      #      baseline could not know about the daily cycle.
      - record: inferometer:token_latency_seconds:accepted
        expr: |
          max_over_time(inferometer:token_latency_seconds:mean5m[50m] offset 23h35m)
          and avg_over_time(inferometer:token_latency:slow[1d]) > 0.8
          or quantile_over_time(0.5, inferometer:token_latency_seconds:normal[20m] offset 23h50m)
          unless inferometer:token_latency_seconds:normal offset 25h

      # 1 during a slowdown, and otherwise 0. A slowdown starts when latency rises by 11% and is not
      # `familiar`. Noise of 5% either way cannot cause that (1.05 / 0.95), nor hide a rise of 20% (1.2 *
      # 0.95). It lasts while latency is 7% above the baseline and not `accepted`, and resumes after a dip
      # of under ten minutes.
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

      # The history that baselines are computed from. Slowdowns and gaps in traffic are replaced by the
      # baseline, so that an incident does not raise the next hour's baseline or tomorrow's.
      - record: inferometer:token_latency_seconds:normal
        expr: |
          inferometer:token_latency_seconds:mean5m unless max_over_time(inferometer:token_latency:slow[10m]) == 1
          or inferometer:token_latency_seconds:baseline

      # Each op's time per decode or mixed step, as in `inferometer report`. The exporter has already
      # decided which work belongs to a step, and which steps to divide it by (docs/metrics.md).
      - record: inferometer:op_seconds:per_step5m
        expr: |
          sum without (layer) (
            sum by (service_name, gen_ai_request_model, layer, clock, op, event_type) (rate(inferometer_breakdown_op_seconds_total[5m]))
            / ignoring (op, event_type) group_left ()
            (sum by (service_name, gen_ai_request_model, layer, clock) (rate(inferometer_breakdown_steps_total[5m])) > 0)
          )
        labels:
          per: step

      # A service that records no steps, such as one that only sends spans, gets time per output
      # token instead. llm_request and Req span whole requests, and vLLM's other spans are its
      # start-up, so neither is part of a token's time.
      - record: inferometer:op_seconds:per_step5m
        expr: |
          sum by (service_name, gen_ai_request_model, clock, op, event_type) (
            rate(inferometer_op_self_seconds_total{phase!="prefill", event_type!="module", op!~"llm_request|(.+ )?Req"}[5m])
            or rate(inferometer_op_duration_seconds_sum{phase!="prefill", event_type!="module", op!~"llm_request|(.+ )?Req"}[5m])
            unless on (service_name, gen_ai_request_model, phase) label_replace(
              group by (service_name, gen_ai_request_model) (gen_ai_server_request_duration_seconds_count{gen_ai_provider_name="vllm"}),
              "phase", "none", "", ""
            )
          )
          / on (service_name, gen_ai_request_model) group_left () (
            sum by (service_name, gen_ai_request_model) (rate(inferometer_tokens_total{type="output"}[5m])) > 0
            unless on (service_name, gen_ai_request_model) rate(inferometer_step_duration_seconds_count{phase!="prefill"}[5m]) > 0
          )
        labels:
          per: token

      # Each op's usual time: its median from 40 to 10 minutes ago. The last value is kept while that period
      # contains a slowdown or has no traffic.
      - record: inferometer:op_seconds:baseline
        expr: |
          (
            last_over_time(inferometer:op_seconds:baseline[10m])
            and on (service_name, gen_ai_request_model) (
              inferometer:token_latency_seconds:baseline unless max_over_time(inferometer:token_latency:slow[40m]) == 0
            )
          )
          or on (service_name, gen_ai_request_model) quantile_over_time(0.5, inferometer:op_seconds:per_step5m[30m] offset 10m)

      # The end of the period that the op baselines come from, in Unix time. The alert passes it to
      # `inferometer explain`.
      - record: inferometer:token_latency:baseline_end
        expr: |
          (
            last_over_time(inferometer:token_latency:baseline_end[10m])
            and on (service_name, gen_ai_request_model) (
              inferometer:token_latency_seconds:baseline unless max_over_time(inferometer:token_latency:slow[40m]) == 0
            )
          )
          or max without (signal) (timestamp(inferometer:token_latency_seconds:mean5m offset 10m))

      # How much time each op has gained. It is recorded during a slowdown and for ten minutes after. An op
      # without a baseline is new, so all of its time counts.
      - record: inferometer:op_seconds:growth
        expr: |
          (inferometer:op_seconds:per_step5m - inferometer:op_seconds:baseline or inferometer:op_seconds:per_step5m)
          and on (service_name, gen_ai_request_model) inferometer:op_seconds:baseline
          and on (service_name, gen_ai_request_model) max_over_time(inferometer:token_latency:slow[10m]) == 1

      # The op that the alert names. It is the first of these that applies:
      #   1. The device op that grew most, if device ops together explain half of the largest growth on the
      #      host. A host call that waits for the GPU grows too, but is not the cause.
      #   2. The module that grew most, if `forward` grew most and the module explains half of that.
      #   3. The op that grew most, other than a module.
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

      # The op is named in an annotation, because a label would start a new alert whenever it changed. The
      # command has absolute times, so it gives the same result when it is run later.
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

      # Catches a gradual rise, which the rule above misses. Comparing whole days cancels the daily cycle,
      # and medians ignore incidents. Each day needs three hours of traffic.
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

      # A p99 needs a few hundred observations. A rate of 0.5 a second gives 300 in ten minutes.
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

      # The p99 and the time to first token vary with prompts and queues. So they must be far above both the
      # last 12 hours and this hour yesterday.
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

      # A canary serves too little traffic to move the service's mean, so each version has its own.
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

      # Version strings cannot be ordered, so the newest is the one that started serving last.
      - record: inferometer:version_first_seen:timestamp
        expr: |
          last_over_time(inferometer:version_first_seen:timestamp[1h])
          and present_over_time(inferometer:version_token_latency_seconds:mean10m[1d])
          or timestamp(inferometer:version_token_latency_seconds:mean10m)

      # Compares the newest version with the mean of the older ones. A version that has stopped serving
      # still counts for an hour, with its average over that hour.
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

      # A pod that records steps has had requests for two minutes, and completed no step, token or request.
      # Two minutes cover two scrapes at the longest supported interval. Clients that time out and retry
      # leave gaps, so it is enough that requests were in flight 60% of the time, or that three failed. A
      # step series that has just appeared has no rate yet, and counts as progress.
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

      # A pod has had requests for ten minutes, and completed no token or request. The wait is long because,
      # without steps, a stall looks like a long prefill. This also catches an engine whose steps produce
      # nothing. Completed requests count as progress for embedding models.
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

      # A hung engine records no latency, so the latency alerts cannot see it. Each pod is checked
      # separately, so that healthy pods do not hide a stalled one.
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
      # Bandwidth is bytes divided by the time spent copying, so it does not fall when load does. It needs
      # 100 MB in copies that average 256 KiB, because small copies mostly measure overhead.
      - record: inferometer:copy_bytes:increase5m
        expr: |
          sum by (service_name, instance, service_instance_id, gpu, event_type, clock) (increase(inferometer_transfer_bytes_total{event_type=~"h2d|d2h|d2d|p2p"}[5m]))
      - record: inferometer:copy_bandwidth_bytes:mean5m
        expr: |
          (inferometer:copy_bytes:increase5m >= 1e8)
          / (sum by (service_name, instance, service_instance_id, gpu, event_type, clock) (increase(inferometer_op_duration_seconds_sum{event_type=~"h2d|d2h|d2d|p2p"}[5m])) > 0)
          unless inferometer:copy_bytes:increase5m
            < 262144 * sum by (service_name, instance, service_instance_id, gpu, event_type, clock) (increase(inferometer_op_duration_seconds_count{event_type=~"h2d|d2h|d2d|p2p"}[5m]))

      # A link that falls back by one PCIe generation has half the bandwidth, so 0.6 catches it.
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

      # Throttling is intermittent, so this measures its share of the time. A busy GPU normally runs at its
      # power cap, so that reason counts only while a service on the same exporter is slow.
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

      # Only a warning, because an application's bug can raise an Xid and a few corrected errors are normal.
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
      # The scrape job can have any name, so a target counts as an exporter if it served build_info in the
      # last day. The second line covers setups with no `up`, such as OTLP push.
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

      # The series of an idle service expire too. So this fires only if the service was busy, and did not
      # also stop at this time yesterday.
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

      # A source that never worked, such as the GPU source on a node without GPUs, does not fire.
      - alert: InferometerSourceFailing
        expr: inferometer_exporter_source_success == 0 and max_over_time(inferometer_exporter_source_success[1d]) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The exporter at {{ or $labels.instance $labels.service_instance_id }} can no longer read {{ $labels.source }}."
          runbook_url: docs/alerts.md#inferometersourcefailing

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
          runbook_url: docs/alerts.md#inferometerdatadropped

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
          runbook_url: docs/alerts.md#inferometerhookfailed
