# TokenLatencyRegression over days. Samples and evaluations are four minutes apart to keep this
# quick, so an hour is 15 samples. A service makes 5,000 tokens in each at 20 ms: its sum rises by
# 100, and by 120 when 20% slower.
rule_files: [../alerts.yaml]
evaluation_interval: 4m

tests:
  - name: yesterday explains a cycle, but neither causes nor hides an incident
    interval: 4m
    input_series:
      # 50% slower from 09:00 to 18:00 each day, under three times the load, or under the same.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="stepped"}'
        values: 0+100x134 13500+450x134 74250+100x224 96750+450x134 157500+100x89
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="stepped"}'
        values: 0+5000x134 675000+15000x134 2700000+5000x224 3825000+15000x134 5850000+5000x89
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="stepped-same-load"}'
        values: 0+100x134 13500+150x134 33750+100x224 56250+150x134 76500+100x89
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="stepped-same-load"}'
        values: 0+5000x719
      # The same for just one busy hour.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="lunch"}'
        values: 0+100x179 18000+450x14 24750+100x344 59250+450x14 66000+100x164
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="lunch"}'
        values: 0+5000x179 900000+15000x14 1125000+5000x344 2850000+15000x14 3075000+5000x164
      # History starts in the busy half of the day, so the first step up comes at 24h.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="starts-busy"}'
        values: 0+150x179 27000+100x179 45000+150x179 72000+100x179
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="starts-busy"}'
        values: 0+5000x719
      # A wave of 30% either way.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="smooth"}'
        values: >-
          0+100x14 1500+108x14 3120+115x14 4845+121x14 6660+126x14 8550+129x14 10485+130x14 12435+129x14
          14370+126x14 16260+121x14 18075+115x14 19800+108x14 21420+100x14 22920+92x14 24300+85x14 25575+79x14
          26760+74x14 27870+71x14 28935+70x14 29985+71x14 31050+74x14 32160+79x14 33345+85x14 34620+92x14
          36000+100x14 37500+108x14 39120+115x14 40845+121x14 42660+126x14 44550+129x14 46485+130x14
          48435+129x14 50370+126x14 52260+121x14 54075+115x14 55800+108x14 57420+100x14 58920+92x14
          60300+85x14 61575+79x14 62760+74x14 63870+71x14 64935+70x14 65985+71x14 67050+74x14 68160+79x14
          69345+85x14 70620+92x14
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="smooth"}'
        values: 0+5000x719
      # The same cycles, and 20% slower than them from 36h to 40h.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="stepped-and-slow"}'
        values: 0+100x134 13500+450x134 74250+100x224 96750+450x44 117000+540x59 149400+450x29 162900+100x89
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="stepped-and-slow"}'
        values: 0+5000x134 675000+15000x134 2700000+5000x224 3825000+15000x134 5850000+5000x89
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="smooth-and-slow"}'
        values: >-
          0+100x14 1500+108x14 3120+115x14 4845+121x14 6660+126x14 8550+129x14 10485+130x14 12435+129x14
          14370+126x14 16260+121x14 18075+115x14 19800+108x14 21420+100x14 22920+92x14 24300+85x14 25575+79x14
          26760+74x14 27870+71x14 28935+70x14 29985+71x14 31050+74x14 32160+79x14 33345+85x14 34620+92x14
          36000+100x14 37500+108x14 39120+115x14 40845+121x14 42660+126x14 44550+129x14 46485+130x14
          48435+129x14 50370+126x14 52260+121x14 54075+115x14 55800+108x14 57420+120x14 59220+110.4x14
          60876+102x14 62406+94.8x14 63828+74x14 64938+71x14 66003+70x14 67053+71x14 68118+74x14 69228+79x14
          70413+85x14 71688+92x14
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="smooth-and-slow"}'
        values: 0+5000x719
      # The slowdown lasts past the evening's step down, to 44h.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="slow-past-the-peak"}'
        values: 0+100x134 13500+450x134 74250+100x224 96750+450x44 117000+540x89 165600+120x29 169200+100x59
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="slow-past-the-peak"}'
        values: 0+5000x134 675000+15000x134 2700000+5000x224 3825000+15000x134 5850000+5000x89
      # An incident from 12h to 14h, and none the next day.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="incident-yesterday"}'
        values: 0+100x179 18000+120x29 21600+100x509
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="incident-yesterday"}'
        values: 0+5000x719
      # The same incident, and again from 36h to 40h.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="incident-again"}'
        values: 0+100x179 18000+120x29 21600+100x329 54600+120x59 61800+100x119
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="incident-again"}'
        values: 0+5000x719
      # The one from 36h to 40h falls in the middle of a long one yesterday.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="inside-yesterdays"}'
        values: 0+100x119 12000+120x149 30000+100x269 57000+120x59 64200+100x119
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="inside-yesterdays"}'
        values: 0+5000x719
      # Slower for good from 2h, and slower still from 36h to 40h.
      - series: 'inferometer_inter_token_latency_seconds_sum{service_name="lasting"}'
        values: 0+100x29 3000+120x509 64200+144x59 72840+120x119
      - series: 'inferometer_inter_token_latency_seconds_count{service_name="lasting"}'
        values: 0+5000x719
    promql_expr_test:
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[3h]))
        eval_time: 25h
        exp_samples:
          - { labels: '{service_name="lasting"}', value: 1 }
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[9h]))
        eval_time: 36h
        exp_samples: []
      - expr: group by (service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 36h24m
        exp_samples:
          - { labels: '{service_name="stepped-and-slow"}', value: 1 }
          - { labels: '{service_name="smooth-and-slow"}', value: 1 }
          - { labels: '{service_name="slow-past-the-peak"}', value: 1 }
          - { labels: '{service_name="incident-again"}', value: 1 }
          - { labels: '{service_name="inside-yesterdays"}', value: 1 }
          - { labels: '{service_name="lasting"}', value: 1 }
      - expr: group by (service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 40h
        exp_samples:
          - { labels: '{service_name="stepped-and-slow"}', value: 1 }
          - { labels: '{service_name="smooth-and-slow"}', value: 1 }
          - { labels: '{service_name="slow-past-the-peak"}', value: 1 }
          - { labels: '{service_name="incident-again"}', value: 1 }
          - { labels: '{service_name="inside-yesterdays"}', value: 1 }
          - { labels: '{service_name="lasting"}', value: 1 }
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[3h30m]))
        eval_time: 44h
        exp_samples:
          - { labels: '{service_name="slow-past-the-peak"}', value: 1 }
      - expr: group by (service_name) (ALERTS{alertname="TokenLatencyRegression", alertstate="firing"})
        eval_time: 44h
        exp_samples:
          - { labels: '{service_name="slow-past-the-peak"}', value: 1 }
      - expr: group by (service_name) (present_over_time(ALERTS{alertname="TokenLatencyRegression", alertstate="firing"}[2h30m]))
        eval_time: 47h
        exp_samples: []
